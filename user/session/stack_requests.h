/* Decides from a report which stacks the next window should take. */
#pragma once

#include "analysis/report.h"

/* The accounts of one process whose stacks are wanted. */
struct stack_request {
	uint32_t generation;
	bool is_unexplained; /* and not only to refresh stacks that are known */
	bool is_major;       /* worth the governor's reserve */
	bool accounts[ACCOUNTS];
};

/* Returns struct stack_request, one for each process. */
GArray *stack_requests__of(const struct report *report);

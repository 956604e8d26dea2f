/* Says in which processes an object walk would add to a report. */
#pragma once

#include "analysis/report.h"

#define WALK_REQUESTS 4

struct walk_request {
	int pid; /* 0: none */
	/* If not, memory only seems to rise, and the walk is one to compare with later. */
	bool is_growing;
	uint32_t finding_id; /* 0 for growth that has no finding yet */
	bool is_inventory;   /* it is to say who holds a jump, or the memory at a death to come */
};

/*
 * The most needed comes first. Returns whether there is any. Jumps after foretold_from_s are steps
 * of a leak whose holder is known.
 */
bool walk_requests__of(const struct report *report, double foretold_from_s,
                       struct walk_request requests[WALK_REQUESTS]);

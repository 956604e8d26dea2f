/* Says in which processes an object walk would add to a report. */
#pragma once

#include "analysis/report.h"

#define WALK_REQUESTS 4

struct walk_request {
	int pid; /* 0: none */
	/* Without a finding, memory only seems to rise, and the walk is one to compare with later.
	 */
	bool has_finding;
	uint32_t finding_id;
};

/* The most needed comes first. Returns whether there is any. */
bool walk_requests__of(const struct report *report, struct walk_request requests[WALK_REQUESTS]);

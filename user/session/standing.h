/* Tells for how long a job's answer has stood. The longer it has, the less the job is looked at. */
#pragma once

#include "analysis/report.h"

struct standing {
	uint64_t answer; /* a hash of the verdict and its culprits */
	double since_s;  /* since the attach */
};

/*
 * To be called after each analysis, with its struct stack_request. Returns 0 while anything is
 * open, and when a total departs from what the answer foretells.
 */
double standing__update(struct standing *standing, const struct report *report,
                        const GArray *requests);
/* Whether the job grows, and nearly all that stays alive goes into containers that are followed. */
bool standing__holders_explain(const struct report *report);

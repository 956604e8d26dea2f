/* Decides when a job that the agent watches needs probes, and when its totals will do. */
#pragma once

#include "analysis/report.h"

struct idle_policy {
	bool is_resting;
	double changed_s, steady_s; /* since when; the second is 0 while it is not */
	int64_t high_bytes;         /* the most that it has had while it was known to be healthy */
	int false_alarms;           /* in a row */
	double stirred_s;           /* when a glance last found it changed */
};

/* To be called after each analysis. Returns whether is_resting has changed. */
bool idle_policy__decide(struct idle_policy *policy, const struct report *report, double now);
/* How long a job at rest can go without a sample, as long as glances find no change; or 0. */
double idle_policy__still_s(const struct idle_policy *policy, const struct report *report,
                            double now);

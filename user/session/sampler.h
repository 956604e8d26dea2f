/* Takes a job's samples, as often as memtrace's own share of a CPU allows. */
#pragma once

#include "session/job_totals.h"

struct sampler {
	double started_s, opened_s, hurried_s; /* it opens anew after a warm-up */
	bool is_near_limit;
	double slice_due_s, sample_due_s, census_due_s;
	bool in_census, has_census;
	double census_cpu_s;
	const char *name; /* as it was last seen */
	struct job_totals totals;
};

void sampler__read_name(struct sampler *sampler, const struct process *root);
/* Works for a few milliseconds at most. Returns a sample when one is complete, or NULL. */
struct sample *sampler__work(struct sampler *sampler, struct process_tree *tree);
/* Samples as closely as at the start for a while, unless that was done lately. */
void sampler__hurry(struct sampler *sampler);
bool sampler__is_hurried(const struct sampler *sampler);
void sampler__set_near_limit(struct sampler *sampler, bool is_near_limit);
/* Puts the next sample off, if this one and its analysis took long. */
void sampler__pace(struct sampler *sampler, const struct process_tree *tree, double cpu_s);
/* Starts over as at the attach. */
void sampler__open(struct sampler *sampler);
/* When there will be work again. */
double sampler__due_s(const struct sampler *sampler);
/* Takes a sample now, without waiting for a census. */
struct sample *sampler__take(struct sampler *sampler, struct process_tree *tree);

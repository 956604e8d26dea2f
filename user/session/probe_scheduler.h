/* Spends one job's budget: charges what its probes cost, and opens and closes its windows. */
#pragma once

#include "analysis/report.h"
#include "probe/governor.h"
#include "probe/window.h"
#include "session/run_clock.h"
#include "session/sampler.h"

#define TICK_S 0.05

struct probe_scheduler {
	const struct process_tree *tree;
	struct sampler *sampler;
	struct run_clock run_clock;
	struct governor governor;
	struct window window;
	struct bursts bursts, gpu_bursts;
	struct lease pools[FAMILIES], gauge;
	int64_t most_entries; /* in the kernel's tables; 0: any */
	bool is_steady, wants_copies, saw_new_stack;
	enum need need;
	unsigned tried_families; /* those that the last analysis needed */
	double rise_due_s;
	int64_t polled_bytes, polls; /* summed since the last sample */
	struct expenses expenses;
};

void probe_scheduler__init(struct probe_scheduler *scheduler, const struct process_tree *tree,
                           struct sampler *sampler, double budget);

/* Tells each process what the analysis is missing, and finds how much a window is needed. */
void probe_scheduler__follow(struct probe_scheduler *scheduler, const struct report *report);
/* Returns how soon it has to be called again. */
double probe_scheduler__tick(struct probe_scheduler *scheduler);
/* Only brings the accounts up to now. */
void probe_scheduler__settle(struct probe_scheduler *scheduler);
/* Forgets the windows so far. None may be open. */
void probe_scheduler__start_over(struct probe_scheduler *scheduler);
bool probe_scheduler__is_slowed(const struct probe_scheduler *scheduler);

/* Takes the stacks that the kernel still has. */
void probe_scheduler__catch_up(const struct probe_scheduler *scheduler);
/* At a death: what a window has seen up to then is all that there will be. */
void probe_scheduler__cut_window_short(struct probe_scheduler *scheduler);
/* Adds the job's mean memory over the ticks since the last sample. */
void probe_scheduler__add_mean(struct probe_scheduler *scheduler, struct sample *sample);

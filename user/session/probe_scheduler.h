/* Spends one job's budget: charges what its probes cost, and opens and closes its windows. */
#pragma once

#include "analysis/report.h"
#include "probe/governor.h"
#include "probe/window.h"
#include "session/run_clock.h"
#include "session/sampler.h"

#define TICK_S 0.05

struct steering {
	const struct tree *tree;
	struct sampler *sampler;
	struct stopwatch stopwatch;
	struct governor governor;
	struct window window;
	struct bursts bursts, gpu_bursts;
	struct lease pools[FAMILIES], gauge;
	int64_t most_entries; /* in the kernel's tables; 0: any */
	bool is_steady, wants_copies, saw_new_stack;
	enum need need;
	unsigned tried_families; /* those that the last analysis needed */
	double rise_due_s;
	int64_t glanced_bytes, glances; /* summed since the last sample */
	struct expenses expenses;
};

void steering__init(struct steering *steering, const struct tree *tree, struct sampler *sampler,
                    double budget);

/* Tells each process what the analysis is missing, and finds how much a window is needed. */
void steering__follow(struct steering *steering, const struct report *report);
/* Returns how soon it has to be called again. */
double steering__tick(struct steering *steering);
/* Only brings the accounts up to now. */
void steering__settle(struct steering *steering);
/* Forgets the windows so far. None may be open. */
void steering__start_over(struct steering *steering);
bool steering__is_slowed(const struct steering *steering);

/* Takes the stacks that the kernel still has. */
void steering__catch_up(const struct steering *steering);
/* At a death: what a window has seen up to then is all that there will be. */
void steering__cut_window_short(struct steering *steering);
/* Adds the job's mean memory over the ticks since the last sample. */
void steering__add_mean(struct steering *steering, struct sample *sample);

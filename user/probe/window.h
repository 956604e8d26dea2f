/* Decides when a window opens and how long each of its phases lasts. */
#pragma once

#include "probe/bursts.h"
#include "probe/governor.h"

enum phase {
	PHASE_CLOSED,
	PHASE_WATCH,  /* only the cheap allocation probes, waiting for the right moment */
	PHASE_RECORD, /* allocations and frees */
	PHASE_DRAIN,  /* only frees, so that what was transient disappears */
};

struct window {
	enum phase phase;
	double phase_start_s, closed_s;
	double lost_s, running_s; /* in this phase */
	int attempts;             /* windows in a row that left the need unmet */
	enum need need;
	bool awaits_burst;
	bool waited_in_vain; /* for a new stack, before the last recording */
	bool was_cut_short;  /* so what was transient may not have gone */
	double record_most_lost_s, record_most_s, recorded_s;
	/* How long the job would have taken, untraced, for what it did in the last recording. */
	double progress_s;
};

struct window_inputs {
	double now;
	double unix_s;
	double lost_s, running_s; /* since the last call */
	enum need need;
	double allowance_s;
	double stood_s; /* for how long the answer has stood */
	const struct bursts *bursts;
	bool holders_explain; /* so the containers' lengths confirm the stacks that are known */
	bool is_near_limit;   /* so there is no time to wait for a better moment */
	bool wants_copies;    /* which show in no burst, so there is none to wait for */
	bool can_watch;       /* some of the wanted functions are known to be cheap */
	bool saw_new_stack;   /* one that no window has shown to be transient */
};

/* Returns whether the phase changed. */
bool window__advance(struct window *window, const struct window_inputs *in);
/* Another family is needed, so what is being recorded gives way, and the attempts start anew. */
void window__change_course(struct window *window);
/* Ends the window now. Returns whether it has recorded anything. */
bool window__cut_short(struct window *window, double now);

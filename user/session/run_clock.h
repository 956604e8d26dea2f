/* Measures a job's running time: the wall time, less its busiest process's waits for a CPU. */
#pragma once

#include "session/process_tree.h"

struct stopwatch {
	uint32_t generation; /* of that process */
	double read_s, waited_s, choice_due_s;
	double owed_s; /* waits that were longer than the lap in which they were reported */
};

struct stopwatch stopwatch__start(const struct tree *tree);
/* Returns the running time since the last call. */
double stopwatch__lap(struct stopwatch *stopwatch, const struct tree *tree, double now);
/* The kernel reports a wait when it is over, so the later laps pay for it. None is negative. */
double stopwatch__count(struct stopwatch *stopwatch, double passed_s, double waited_s);

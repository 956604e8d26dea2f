/* Measures a job's running time: the wall time, less its busiest process's waits for a CPU. */
#pragma once

#include "trace/tree.h"

struct stopwatch {
	uint32_t generation; /* of that process */
	double read_s, waited_s, choice_due_s;
};

struct stopwatch stopwatch__start(const struct tree *tree);
/*
 * Returns the running time since the last call. The kernel adds a wait only when it ends, so one
 * lap may be negative while the sum is right.
 */
double stopwatch__lap(struct stopwatch *stopwatch, const struct tree *tree, double now);

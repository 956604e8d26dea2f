#include "session/run_clock.h"

#include <math.h>

#define CHOICE_PERIOD_S 5.0

/* A launcher or a shell only sleeps, and would show none of the waits. */
static void choose(struct stopwatch *stopwatch, const struct tree *tree, double now)
{
	double most_s = -INFINITY;

	ptr_array_for_each (struct tracee, tracee, tree->tracees) {
		struct cpu_times times = process__cpu_times(tracee->process);

		if (times.ran_s - tracee->ran_s > most_s) {
			most_s = times.ran_s - tracee->ran_s;
			stopwatch->generation = tracee->process->generation;
			stopwatch->waited_s = times.waited_s;
		}
		tracee->ran_s = times.ran_s;
	}
	stopwatch->choice_due_s = now + CHOICE_PERIOD_S;
}

struct stopwatch stopwatch__start(const struct tree *tree)
{
	struct stopwatch stopwatch = {.read_s = now_s()};

	choose(&stopwatch, tree, stopwatch.read_s);
	return stopwatch;
}

double stopwatch__count(struct stopwatch *stopwatch, double passed_s, double waited_s)
{
	double running_s = passed_s - waited_s - stopwatch->owed_s;

	stopwatch->owed_s = fmax(-running_s, 0);
	return fmax(running_s, 0);
}

double stopwatch__lap(struct stopwatch *stopwatch, const struct tree *tree, double now)
{
	const struct tracee *busiest = tree__find(tree, stopwatch->generation);
	double waited_s = fmax(busiest ? process__cpu_times(busiest->process).waited_s : 0,
	                       stopwatch->waited_s);
	double running_s = stopwatch__count(stopwatch, now - stopwatch->read_s,
	                                    waited_s - stopwatch->waited_s);

	stopwatch->read_s = now;
	stopwatch->waited_s = waited_s;
	if (!busiest || (now >= stopwatch->choice_due_s && !tree->is_resting))
		choose(stopwatch, tree, now);
	return running_s;
}

#include "session/run_clock.h"

#include <math.h>

#define CHOICE_PERIOD_S 5.0

/* A launcher or a shell only sleeps, and would show none of the waits. */
static void choose(struct run_clock *run_clock, const struct process_tree *tree, double now)
{
	double most_s = -INFINITY;

	ptr_array_for_each (struct tracee, tracee, tree->tracees) {
		struct cpu_times times = process__cpu_times(tracee->process);

		if (times.ran_s - tracee->ran_s > most_s) {
			most_s = times.ran_s - tracee->ran_s;
			run_clock->generation = tracee->process->generation;
			run_clock->waited_s = times.waited_s;
		}
		tracee->ran_s = times.ran_s;
	}
	run_clock->choice_due_s = now + CHOICE_PERIOD_S;
}

struct run_clock run_clock__start(const struct process_tree *tree)
{
	struct run_clock run_clock = {.read_s = now_s()};

	choose(&run_clock, tree, run_clock.read_s);
	return run_clock;
}

double run_clock__count(struct run_clock *run_clock, double passed_s, double waited_s)
{
	double running_s = passed_s - waited_s - run_clock->owed_s;

	run_clock->owed_s = fmax(-running_s, 0);
	return fmax(running_s, 0);
}

double run_clock__lap(struct run_clock *run_clock, const struct process_tree *tree, double now)
{
	const struct tracee *busiest = process_tree__find(tree, run_clock->generation);
	double waited_s = fmax(busiest ? process__cpu_times(busiest->process).waited_s : 0,
	                       run_clock->waited_s);
	double running_s = run_clock__count(run_clock, now - run_clock->read_s,
	                                    waited_s - run_clock->waited_s);

	run_clock->read_s = now;
	run_clock->waited_s = waited_s;
	if (!busiest || (now >= run_clock->choice_due_s && !tree->is_resting))
		choose(run_clock, tree, now);
	return running_s;
}

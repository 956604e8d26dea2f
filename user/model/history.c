#include "model/history.h"

#include <math.h>

#define RECENT_SAMPLES 16

GPtrArray *history__new(void)
{
	return g_ptr_array_new_with_free_func((GDestroyNotify)sample__free);
}

const struct sample *history__latest(const GPtrArray *history)
{
	return history->len ? history->pdata[history->len - 1] : NULL;
}

/* Some totals are dear to measure, and so few samples have them. */
static double worth_of(const struct sample *sample)
{
	double worth = sample->is_landmark                                ? 1e9
	               : readings__find(sample->readings, ACCOUNT_COPIED) ? 4
	                                                                  : 1;

	array_for_each (struct process_sample, process, sample->processes) {
		worth = fmax(worth, process->heap ? 4 : 1);
		array_for_each (struct reading, reading, process->readings)
			if (account_family(reading->account) == FAMILY_TENSOR)
				return fmax(worth, 16);
	}
	return worth;
}

/* Drops the sample that leaves the smallest gap for its age, so that any span has enough of them.
 */
static void thin(GPtrArray *history)
{
	struct sample **samples = (struct sample **)history->pdata;
	double now = samples[history->len - 1]->at_s, least = INFINITY;
	size_t victim = 1;

	for (size_t i = 1; i + 1 < history->len; i++) {
		double loss = (samples[i + 1]->at_s - samples[i - 1]->at_s) /
		              (now - samples[i]->at_s + 1);

		loss *= worth_of(samples[i]);
		if (loss < least) {
			least = loss;
			victim = i;
		}
	}
	g_ptr_array_remove_index(history, victim);
}

void history__add(GPtrArray *history, struct sample *sample)
{
	const struct sample *previous = history->len >= RECENT_SAMPLES
	                                        ? history->pdata[history->len - RECENT_SAMPLES]
	                                        : NULL;

	if (previous && !previous->is_landmark)
		array_for_each (struct process_sample, process, previous->processes) {
			g_array_unref(process->survivors);
			process->survivors = array_of(struct stack_usage);
			g_array_unref(process->held);
			process->held = array_of(struct holder);
		}
	g_ptr_array_add(history, sample);
	if (history->len > HISTORY_SAMPLES)
		thin(history);
}

#include "trace/sampler.h"

#include <math.h>

#include "target/ledger.h"
#include "target/limit.h"

#define SLICE_S 0.002
/* The first answer needs many samples soon. Afterwards the census takes little of a CPU. */
#define OPENING_S      12.0
#define SETTLING_S     28.0
#define OPENING_DUTY   0.35
#define SETTLING_DUTY  0.15
#define CENSUS_DUTY    0.03
#define HURRY_PERIOD_S 600.0
/* Reading proportional sizes holds the target's lock, so it is kept to a small part of the budget.
 */
#define SHARED_DUTY         0.0005
#define OPENING_SHARED_DUTY 0.02

static bool is_young(const struct sampler *sampler, double age_s)
{
	return now_s() < sampler->started_s + age_s;
}

static bool is_hurried(const struct sampler *sampler)
{
	return now_s() < fmax(sampler->started_s, sampler->hurried_s) + SETTLING_S;
}

void sampler__hurry(struct sampler *sampler)
{
	if (is_hurried(sampler) ||
	    (sampler->hurried_s && now_s() < sampler->hurried_s + HURRY_PERIOD_S))
		return;
	sampler->hurried_s = now_s();
	sampler->census_due_s = sampler->shared_due_s = 0;
}

/* Pages that processes share are in each one's resident size. How many there are changes slowly. */
static int64_t host_bytes(struct sampler *sampler, const struct tree *tree)
{
	int64_t resident = 0, proportional = 0;
	double start_s = now_s(), longest_s = 0;

	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		resident += ledger__resident_bytes(tracee->process);
	if (tree->tracees->len == 1) {
		sampler->double_counted_bytes = 0;
	} else if (start_s >= sampler->shared_due_s || tree->tracees->len != sampler->processes) {
		ptr_array_for_each (struct tracee, tracee, tree->tracees) {
			double before_s = now_s();

			proportional += ledger__proportional_bytes(tracee->process);
			longest_s = fmax(longest_s, now_s() - before_s);
		}
		sampler->double_counted_bytes = resident - proportional;
		sampler->lost_s += longest_s;
		sampler->shared_due_s =
			start_s +
			longest_s / (is_hurried(sampler) ? OPENING_SHARED_DUTY : SHARED_DUTY);
	}
	sampler->processes = tree->tracees->len;
	return resident - sampler->double_counted_bytes;
}

struct sample *sampler__take(struct sampler *sampler, struct tree *tree)
{
	const struct process *root = tree__root(tree)->process;
	struct sample *sample = sample__new(now_s() - sampler->started_s);
	g_autofree char *name = process__name(root);

	sample->name = g_intern_string(name);
	sample->pid = root->pid;
	sample->host_bytes = host_bytes(sampler, tree);
	sample->limit = limit__read(root);
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		tracee__describe(tracee, sample);
	/* At uneven intervals, so that the samples do not keep step with a cycle of the job's. */
	sampler->sample_due_s = now_s() + (is_young(sampler, OPENING_S) ? 0.35 : 0.8) *
	                                          g_random_double_range(0.75, 1.25);
	return sample;
}

static bool continue_census(struct sampler *sampler, struct tree *tree)
{
	double deadline_s = now_s() + SLICE_S, before_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	bool is_done = true;

	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (is_done && tracee->roll)
			is_done = census__continue(tracee->census, deadline_s);
	sampler->census_cpu_s += clock_s(CLOCK_THREAD_CPUTIME_ID) - before_s;
	return is_done;
}

struct sample *sampler__work(struct sampler *sampler, struct tree *tree)
{
	if (!sampler->in_census) {
		if (now_s() < sampler->sample_due_s)
			return NULL;
		tree__update(tree);
		if (tree->has_ended)
			return NULL;
		if (now_s() < sampler->census_due_s)
			return sampler__take(sampler, tree);
		sampler->in_census = true;
		sampler->census_cpu_s = 0;
		sampler->sample_due_s = now_s() + 1;
		ptr_array_for_each (struct tracee, tracee, tree->tracees)
			tracee__begin_census(tracee);
	}
	if (continue_census(sampler, tree)) {
		double duty = is_young(sampler, OPENING_S) ? OPENING_DUTY
		              : is_hurried(sampler)        ? SETTLING_DUTY
		                                           : CENSUS_DUTY;

		sampler->in_census = false;
		sampler->census_due_s = now_s() + sampler->census_cpu_s * (1 / duty - 1);
		return sampler__take(sampler, tree);
	}
	/* A huge heap must not hold up the ledger. */
	return now_s() >= sampler->sample_due_s ? sampler__take(sampler, tree) : NULL;
}

double sampler__due_s(const struct sampler *sampler)
{
	return sampler->in_census ? 0 : sampler->sample_due_s;
}

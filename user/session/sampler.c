#include "session/sampler.h"

#include <math.h>

#include "base/priority.h"

#define SLICE_S 0.003
/* Whatever a slice has pushed off its CPU gets a turn. */
#define SLICE_PAUSE_S  0.0005
#define OPENING_S      12.0
#define SETTLING_S     28.0
#define LONG_CENSUS_S  0.25
#define HURRY_PERIOD_S 600.0
/* The longest waits for a sample. */
#define MOST_PAUSE_S         5.0
#define MOST_RESTING_PAUSE_S 20.0

static bool is_young(const struct sampler *sampler, double age_s)
{
	return now_s() < sampler->opened_s + age_s || sampler->is_near_limit;
}

bool sampler__is_hurried(const struct sampler *sampler)
{
	return is_young(sampler, SETTLING_S) || now_s() < sampler->hurried_s + SETTLING_S;
}

void sampler__hurry(struct sampler *sampler)
{
	if (sampler__is_hurried(sampler) ||
	    (sampler->hurried_s && now_s() < sampler->hurried_s + HURRY_PERIOD_S))
		return;
	sampler->hurried_s = now_s();
	sampler->census_due_s = 0;
	job_totals__hurry(&sampler->totals);
}

void sampler__open(struct sampler *sampler)
{
	sampler->opened_s = now_s();
	sampler->sample_due_s = sampler->census_due_s = 0;
	sampler->has_census = false;
	job_totals__hurry(&sampler->totals);
}

void sampler__set_near_limit(struct sampler *sampler, bool is_near_limit)
{
	/* The next census was put off at the pace of a job that had time. */
	if (is_near_limit && !sampler->is_near_limit)
		sampler->census_due_s = 0;
	sampler->is_near_limit = is_near_limit;
}

static struct cpu_limits cpu_limits_of(const struct sampler *sampler,
                                       const struct process_tree *tree)
{
	enum stage stage = tree->is_resting                ? STAGE_RESTING
	                   : sampler->is_near_limit        ? STAGE_NEAR_LIMIT
	                   : is_young(sampler, OPENING_S)  ? STAGE_OPENING
	                   : is_young(sampler, SETTLING_S) ? STAGE_SETTLING
	                   : sampler__is_hurried(sampler)  ? STAGE_HURRIED
	                                                   : STAGE_QUIET;

	return cpu_limits__for(stage, &tree->tracer->load);
}

void sampler__pace(struct sampler *sampler, const struct process_tree *tree, double cpu_s)
{
	double pause_s = fmin(cpu_s / cpu_limits_of(sampler, tree).sample,
	                      tree->is_resting ? MOST_RESTING_PAUSE_S : MOST_PAUSE_S);

	sampler->sample_due_s = fmax(sampler->sample_due_s, now_s() + pause_s);
}

void sampler__read_name(struct sampler *sampler, const struct process *root)
{
	g_autofree char *name = process__name(root);

	if (*name || !sampler->name)
		sampler->name = g_intern_string(name);
}

struct sample *sampler__take(struct sampler *sampler, struct process_tree *tree)
{
	const struct process *root = process_tree__root(tree);
	struct sample *sample = sample__new(now_s() - sampler->started_s);
	struct cpu_limits cpu_limits = cpu_limits_of(sampler, tree);
	sampler__read_name(sampler, root);
	sample->name = sampler->name;
	sample->pid = root->pid;
	job_totals__fill(&sampler->totals, tree, &cpu_limits, sample);
	/* At uneven intervals, so that the samples do not keep step with a cycle of the job's. */
	sampler->sample_due_s = now_s() + cpu_limits.period_s * g_random_double_range(0.75, 1.25);
	return sample;
}

static void begin_census(struct sampler *sampler, struct process_tree *tree)
{
	g_autoptr(GPtrArray) censuses = g_ptr_array_new();
	double before_s = clock_s(CLOCK_THREAD_CPUTIME_ID);

	ptr_array_for_each (struct tracee, tracee, tree->tracees) {
		tracee__begin_census(tracee);
		g_ptr_array_add(censuses, tracee->space.census);
	}
	census__choose(censuses, cpu_limits_of(sampler, tree).census_s);
	sampler->in_census = true;
	sampler->census_cpu_s = clock_s(CLOCK_THREAD_CPUTIME_ID) - before_s;
	sampler->sample_due_s = now_s() + 1;
}

static bool continue_census(struct sampler *sampler, struct process_tree *tree)
{
	double deadline_s = now_s() + SLICE_S, before_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	bool is_done = true;

	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (is_done && tracee->block_checks)
			is_done = census__continue(tracee->space.census, deadline_s);
	sampler->census_cpu_s += clock_s(CLOCK_THREAD_CPUTIME_ID) - before_s;
	return is_done;
}

static struct sample *work(struct sampler *sampler, struct process_tree *tree)
{
	if (!sampler->in_census) {
		process_tree__update(tree);
		if (tree->has_ended)
			return NULL;
		tracer__measure_load(tree->tracer);
		if (tree->is_resting || now_s() < sampler->census_due_s)
			return sampler__take(sampler, tree);
		begin_census(sampler, tree);
	}
	if (continue_census(sampler, tree)) {
		double duty = cpu_limits_of(sampler, tree).census;

		sampler->in_census = false;
		sampler->census_due_s = now_s() + sampler->census_cpu_s * (1 / duty - 1);
		/* Only the first census reads all of a huge heap, and the opening starts after it.
		 */
		if (!sampler->has_census && sampler->census_cpu_s > LONG_CENSUS_S) {
			sampler->census_due_s = 0;
			sampler->opened_s = now_s();
		}
		sampler->has_census = true;
		return sampler__take(sampler, tree);
	}
	/* A huge heap must not delay the counters. */
	return now_s() >= sampler->sample_due_s ? sampler__take(sampler, tree) : NULL;
}

struct sample *sampler__work(struct sampler *sampler, struct process_tree *tree)
{
	struct sample *sample;

	if (now_s() < sampler__due_s(sampler))
		return NULL;
	priority__raise();
	sample = work(sampler, tree);
	priority__lower();
	sampler->slice_due_s = now_s() + SLICE_PAUSE_S;
	return sample;
}

double sampler__due_s(const struct sampler *sampler)
{
	return sampler->in_census ? sampler->slice_due_s : sampler->sample_due_s;
}

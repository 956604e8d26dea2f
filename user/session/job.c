#include "session/job.h"

#include <math.h>

#include "analysis/analysis.h"
#include "inspect/proc_counters.h"
#include "model/history.h"
#include "session/idle_policy.h"
#include "session/last_state.h"
#include "session/probe_scheduler.h"

/* A job that searches for its largest batch runs out of memory over and over. */
#define FAILURE_PERIOD_S 1.0
/* A process that is dying would show its memory coming back. A core dump can outlast the wait. */
#define DYING_S 3.0

struct job {
	struct process_tree tree;
	struct sampler sampler;
	GPtrArray *history;
	struct report *report;

	struct probe_scheduler scheduler;
	struct idle_policy idle_policy;
	bool may_rest, is_from_start;
	struct failure failure;
	double failure_due_s;
	GArray *deaths;
	struct growth_mark grown;
	double dying_since_s, warm_up_s;
	uint64_t samples;
};

static void analyse(struct job *job)
{
	report__free(job->report);
	job->report = analysis__run(job->history);
}

static void add_sample(struct job *job, struct sample *sample)
{
	if (job->warm_up_s && sample->at_s >= job->warm_up_s) {
		g_ptr_array_set_size(job->history, 0);
		job->sampler.opened_s = now_s();
		job->warm_up_s = 0;
	}
	process_tree__count_drops(&job->tree, &job->scheduler.expenses);
	sample->id = ++job->samples;
	sample->is_from_start = job->is_from_start;
	sample->expenses = job->scheduler.expenses;
	sample->failure = job->failure;
	sample->is_landmark |= job->failure.is_new;
	g_array_append_vals(sample->deaths, job->deaths->data, job->deaths->len);
	job->failure.is_new = false;
	probe_scheduler__add_mean(&job->scheduler, sample);
	history__add(job->history, sample);
	analyse(job);
	last_state__mark_growth(job->report, &job->grown);
	sampler__set_near_limit(
		&job->sampler,
		job->report->is_near_limit &&
			governor__allowance_s(&job->scheduler.governor, NEED_MAJOR) > 0);
	probe_scheduler__follow(&job->scheduler, job->report);
	array_for_each (struct resource, resource, job->report->resources)
		if (resource__needs_samples(resource))
			sampler__hurry(&job->sampler);
}

/* A sample of a process that was dying as it was read would show its memory coming back. */
static void add_if_sound(struct job *job, struct sample *sample)
{
	if (process__is_current(process_tree__root(&job->tree)))
		add_sample(job, sample);
	else
		sample__free(sample);
}

struct job *job__new(struct tracer *tracer, struct process *root, const struct job_opts *opts)
{
	struct job *job = g_new0(struct job, 1);

	job->history = history__new();
	job->deaths = array_of(struct death);
	job->warm_up_s = opts->warm_up_s;
	job->is_from_start = opts->is_from_start;
	job->sampler.started_s = job->sampler.opened_s = now_s();
	sampler__read_name(&job->sampler, root);
	job->may_rest = job->idle_policy.is_resting = opts->may_rest;
	job->tree = (struct process_tree){.tracer = tracer,
	                                  .cgroup = opts->cgroup,
	                                  .owner = opts->reader,
	                                  .is_exact = opts->is_exact,
	                                  .is_resting = opts->may_rest};
	process_tree__init(&job->tree, root);
	probe_scheduler__init(&job->scheduler, &job->tree, &job->sampler, opts->budget);
	tracer->load.jobs++;
	tracer->load.awake_jobs += !opts->may_rest;
	return job;
}

void job__free(struct job *job)
{
	if (!job)
		return;
	job->tree.tracer->load.jobs--;
	job->tree.tracer->load.awake_jobs -= !job->tree.is_resting;
	report__free(job->report);
	g_ptr_array_unref(job->history);
	g_array_unref(job->deaths);
	job_totals__clear(&job->sampler.totals);
	process_tree__clear(&job->tree);
	g_free(job);
}

void job__ration(struct job *job, double budget, int64_t most_entries)
{
	job->scheduler.governor.budget = budget;
	job->scheduler.most_entries = most_entries;
}

void job__enlist(const struct job *job, const struct process *process)
{
	kernel__enrol(job->tree.tracer->kernel, process, job->tree.job, MAX_PROCESSES);
}

uint32_t job__id(const struct job *job)
{
	return job->tree.job;
}

void job__on_stack(struct job *job, const struct stack_event *event)
{
	const struct tracee *tracee = process_tree__find(&job->tree, event->generation);

	if (tracee && tracee__on_stack(tracee, event))
		job->scheduler.saw_new_stack = true;
}

void job__on_memory_copy(const struct job *job, const struct memory_copy *copy)
{
	const struct tracee *tracee = process_tree__find(&job->tree, copy->generation);

	if (tracee)
		tracee__on_memory_copy(tracee, copy);
}

bool job__awaits_libraries(const struct job *job, bool may_wait)
{
	struct tracee *root = job->tree.tracees->pdata[0];
	function_set available;

	root->layout_due_s = 0;
	tracee__follow_loader(root);
	available = probes__available(root->probes);
	may_wait = may_wait && root->layout < 2 &&
	           available & functions__with_action(CALL_LOAD_LIBRARY) &&
	           !(available & functions__of_family(FAMILY_HEAP));
	probes__shared(root->probes)->stops_at_load = may_wait;
	return may_wait;
}

static bool take_failures(struct job *job)
{
	bool is_found = false;

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees) {
		if (!gpus__has_failure(&tracee->gpus))
			continue;
		kernel__consume(job->tree.tracer->kernel, now_s() + TICK_S);
		is_found |= tracee__take_failure(tracee, &job->failure);
	}
	if (is_found) {
		job->failure.at_s = now_s() - job->sampler.started_s;
		job->failure_due_s = now_s() + FAILURE_PERIOD_S;
		job->sampler.totals.nvml_due_s = 0;
	}
	return is_found;
}

static struct sample *take_last_state(struct job *job)
{
	struct sample *sample = sampler__take(&job->sampler, &job->tree);

	last_state__skip_stall(job->history, job->deaths, job->grown.at_s);
	if (job->history->len)
		last_state__keep(sample, history__latest(job->history));
	sample->is_landmark = true;
	return sample;
}

/* Returns whether sampling has to wait. The main process's death is left to job__finish(). */
static bool handle_exits(struct job *job)
{
	bool is_dying = last_state__is_any_dying(&job->tree);

	job->dying_since_s = is_dying ? job->dying_since_s ?: now_s() : 0;
	if (last_state__take_deaths(&job->tree, false, now_s() - job->sampler.started_s,
	                            job->deaths)) {
		probe_scheduler__cut_window_short(&job->scheduler);
		add_sample(job, take_last_state(job));
		return true;
	}
	return is_dying && now_s() < job->dying_since_s + DYING_S;
}

/* Without NVML, only the probes can see a GPU's memory. */
static bool has_unseen_gpu(const struct job *job)
{
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		if (tracee->has_gpu_driver && !job->tree.tracer->nvml.gpus)
			return true;
	return false;
}

static void rest_or_wake(struct job *job)
{
	bool is_resting;

	if (!job->may_rest || !job->report || job->scheduler.window.phase != PHASE_CLOSED ||
	    job->sampler.in_census)
		return;
	idle_policy__decide(&job->idle_policy, job->report, now_s());
	is_resting = job->idle_policy.is_resting && !has_unseen_gpu(job);
	if (is_resting == job->tree.is_resting)
		return;
	probe_scheduler__start_over(&job->scheduler);
	job->tree.tracer->load.awake_jobs += is_resting ? -1 : 1;
	process_tree__set_resting(&job->tree, is_resting);
	if (!is_resting)
		sampler__open(&job->sampler);
}

static void sample_if_due(struct job *job)
{
	double cpu_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	struct sample *sample = now_s() >= job->failure_due_s && take_failures(job)
	                                ? sampler__take(&job->sampler, &job->tree)
	                                : sampler__work(&job->sampler, &job->tree);

	if (!sample)
		return;
	add_if_sound(job, sample);
	sampler__pace(&job->sampler, &job->tree, clock_s(CLOCK_THREAD_CPUTIME_ID) - cpu_s);
	rest_or_wake(job);
}

static double work_at_rest(struct job *job, bool may_sample)
{
	if (!may_sample || handle_exits(job))
		return TICK_S;
	if (now_s() >= sampler__due_s(&job->sampler)) {
		probe_scheduler__settle(&job->scheduler);
		sample_if_due(job);
	}
	return fmax(sampler__due_s(&job->sampler) - now_s(), job->tree.is_resting ? TICK_S : 0);
}

double job__work(struct job *job, bool may_sample)
{
	double tick_s;

	if (job->tree.is_resting)
		return work_at_rest(job, may_sample);
	tick_s = probe_scheduler__tick(&job->scheduler);
	if (handle_exits(job) || job__is_slowed(job) || !may_sample)
		return tick_s;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		tracee__follow_loader(tracee);
	sample_if_due(job);
	return CLAMP(sampler__due_s(&job->sampler) - now_s(), 0, tick_s);
}

bool job__is_slowed(const struct job *job)
{
	return probe_scheduler__is_slowed(&job->scheduler);
}

bool job__is_resting(const struct job *job)
{
	return job->tree.is_resting;
}

const struct process *job__root(const struct job *job)
{
	return process_tree__root(&job->tree);
}

bool job__has_ended(const struct job *job)
{
	return job->tree.has_ended;
}

double job__started_s(const struct job *job)
{
	return job->sampler.started_s;
}

const struct report *job__report(const struct job *job)
{
	return job->report;
}

const GPtrArray *job__history(const struct job *job)
{
	return job->history;
}

/* The report at the end is about the last state that says something, which may be an earlier one.
 */
static bool rewind_history(struct job *job)
{
	size_t count = last_state__count(job->history, job->deaths, job->tree.is_exact);
	struct sample *sample;

	if (!count)
		return false;
	g_ptr_array_set_size(job->history, (int)count);
	sample = job->history->pdata[count - 1];
	sample->id = ++job->samples;
	sample->is_landmark = true;
	g_array_append_vals(g_array_set_size(sample->deaths, 0), job->deaths->data,
	                    job->deaths->len);
	analyse(job);
	return true;
}

void job__finish(struct job *job)
{
	bool has_ended = !process__is_current(process_tree__root(&job->tree));

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__stop(tracee->collector);
	probe_scheduler__catch_up(&job->scheduler);
	probe_scheduler__settle(&job->scheduler);
	take_failures(job);
	last_state__take_deaths(&job->tree, true, now_s() - job->sampler.started_s, job->deaths);
	/* A job that never left its warm-up has shown nothing. */
	if (job->warm_up_s && job->history->len)
		g_ptr_array_remove_range(job->history, 0, job->history->len - 1);
	job->warm_up_s = 0;
	if (!has_ended) {
		add_sample(job, sampler__take(&job->sampler, &job->tree));
	} else if (job->failure.is_new || !rewind_history(job)) {
		probe_scheduler__cut_window_short(&job->scheduler);
		add_sample(job, take_last_state(job));
	}
}

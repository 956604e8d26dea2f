#include "trace/job.h"

#include <math.h>

#include "analysis/analysis.h"
#include "record/history.h"
#include "target/ledger.h"
#include "trace/sampler.h"

#define TICK_S        0.05
#define WINDOW_TICK_S 0.01
#define SLOWED_SHARE  0.3
/* Enough to empty a full ring of stacks, even under emulation. */
#define CATCH_UP_S 5.0

struct job {
	struct tree tree;
	struct sampler sampler;
	GPtrArray *history;
	struct report *report;

	struct governor governor;
	struct window window;
	struct bursts bursts;
	enum need need;
	bool saw_new_stack;
	double settled_s, cpu_wait_s, rise_due_s;
	struct expenses expenses;
};

static void catch_up(const struct job *job)
{
	kernel__consume(job->tree.toolkit->kernel, now_s() + CATCH_UP_S);
}

/* Tells each process what the analysis is missing, and finds how much a window is needed. */
static void hand_out_wishes(struct job *job)
{
	job->need = NEED_NONE;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__want(tracee->collector, (bool[SIZE_CLASSES]){0});
	array_for_each (struct wish, wish, job->report->wishes) {
		const struct tracee *tracee = tree__find(&job->tree, wish->generation);
		enum need need = wish->is_major         ? NEED_MAJOR
		                 : wish->is_unexplained ? NEED_MINOR
		                                        : NEED_REFRESH;

		if (tracee && collector__want(tracee->collector, wish->size_classes))
			job->need = MAX(job->need, need);
	}
}

static void add_sample(struct job *job, struct sample *sample)
{
	tree__count_drops(&job->tree, &job->expenses);
	sample->expenses = job->expenses;
	history__add(job->history, sample);
	report__free(job->report);
	job->report = analysis__run(job->history);
	hand_out_wishes(job);
	if (job->report->host.is_rising &&
	    job->report->host.unexplained_bytes_per_s > job->report->host.growth_bytes_per_s / 2)
		sampler__hurry(&job->sampler);
}

/* A sample of a process that was dying as it was read would show its memory coming back. */
static void add_if_sound(struct job *job, struct sample *sample)
{
	if (sample && process__is_current(tree__root(&job->tree)->process))
		add_sample(job, sample);
	else
		sample__free(sample);
}

struct job *job__new(struct toolkit *toolkit, struct process *root, const struct job_opts *opts)
{
	struct job *job = g_new0(struct job, 1);

	job->history = history__new();
	job->governor = governor__start(opts->budget);
	job->sampler.started_s = job->settled_s = now_s();
	job->cpu_wait_s = process__cpu_wait_s(root);
	tree__init(&job->tree, toolkit, root, opts->is_exact);
	return job;
}

void job__free(struct job *job)
{
	if (!job)
		return;
	report__free(job->report);
	g_ptr_array_unref(job->history);
	tree__clear(&job->tree);
	g_free(job);
}

void job__on_stack(struct job *job, const struct stack_event *event)
{
	const struct tracee *tracee = tree__find(&job->tree, event->generation);

	if (tracee && collector__on_stack(tracee->collector, event))
		job->saw_new_stack = true;
}

/* Brings the accounts up to now, and fills in the time that was run and lost. */
static void settle(struct job *job, struct window_inputs *in)
{
	double cpu_wait_s =
		fmax(process__cpu_wait_s(tree__root(&job->tree)->process), job->cpu_wait_s);
	bool is_steady = job->report && job->report->verdict == VERDICT_STEADY;
	double earned_s;

	/* The kernel adds a wait only when it ends, so one step may be negative while the sum is
	 * right. */
	in->running_s = in->now - job->settled_s - (cpu_wait_s - job->cpu_wait_s);
	job->settled_s = in->now;
	job->cpu_wait_s = cpu_wait_s;
	earned_s = governor__earn(&job->governor, in->running_s, is_steady);
	in->lost_s = job->sampler.lost_s;
	job->sampler.lost_s = 0;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		in->lost_s +=
			collector__settle(tracee->collector, earned_s / job->tree.tracees->len);
	governor__charge(&job->governor, in->lost_s);
	job->expenses.running_s += in->running_s;
	job->expenses.lost_s += in->lost_s;
}

static void watch_for_rises(struct job *job, double now, double tick_s)
{
	int64_t bytes = 0;

	if (now < job->rise_due_s)
		return;
	job->rise_due_s = now + 0.9 * tick_s;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		bytes += ledger__anonymous_bytes(tracee->process);
	bursts__observe(&job->bursts, now, bytes);
}

static void steer_window(struct job *job, struct window_inputs *in)
{
	enum phase before = job->window.phase;

	in->unix_s = clock_s(CLOCK_REALTIME);
	in->need = job->need;
	in->allowance_s = governor__allowance_s(&job->governor, job->need);
	in->bursts = &job->bursts;
	in->saw_new_stack = job->saw_new_stack;
	job->saw_new_stack = false;
	if (!window__advance(&job->window, in))
		return;
	g_debug("%.2f s: phase %d, need %d, allowance %.2f s, lost %.3f s",
	        in->now - job->sampler.started_s, job->window.phase, in->need, in->allowance_s,
	        job->expenses.lost_s);
	if (before == PHASE_DRAIN) {
		catch_up(job);
		job->expenses.windows++;
		job->need = NEED_NONE;
		job->sampler.sample_due_s = 0;
	}
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__follow(tracee->collector, &job->window, tracee->survivors);
}

bool job__is_slowed(const struct job *job)
{
	return job->window.phase >= PHASE_RECORD &&
	       job->window.lost_s >= SLOWED_SHARE * job->window.running_s;
}

double job__work(struct job *job)
{
	struct window_inputs in = {.now = now_s()};
	double tick_s = job->window.phase == PHASE_CLOSED ? TICK_S : WINDOW_TICK_S;

	settle(job, &in);
	watch_for_rises(job, in.now, tick_s);
	steer_window(job, &in);
	if (job__is_slowed(job))
		return tick_s;
	add_if_sound(job, sampler__work(&job->sampler, &job->tree));
	return CLAMP(sampler__due_s(&job->sampler) - now_s(), 0, tick_s);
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

/* What the probes hold can be read after the exit. The rest stays as it was last seen. */
static void keep_last_state(struct sample *sample, const struct sample *last)
{
	sample->at_s = last->at_s;
	sample->name = last->name;
	sample->host_bytes = last->host_bytes;
	sample->limit = last->limit;
}

void job__finish(struct job *job)
{
	const struct sample *last = history__latest(job->history);
	struct sample *sample;

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__stop(tracee->collector);
	catch_up(job);
	settle(job, &(struct window_inputs){.now = now_s()});
	sample = sampler__take(&job->sampler, &job->tree);
	if (last && !process__is_current(tree__root(&job->tree)->process))
		keep_last_state(sample, last);
	add_sample(job, sample);
}

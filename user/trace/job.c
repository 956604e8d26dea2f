#include "trace/job.h"

#include <math.h>

#include "analysis/analysis.h"
#include "record/history.h"
#include "target/ledger.h"
#include "trace/last_state.h"
#include "trace/rest.h"
#include "trace/sampler.h"

#define TICK_S        0.05
#define WINDOW_TICK_S 0.01
#define SLOWED_SHARE  0.3
/* Enough to empty a full ring of stacks, even under emulation. */
#define CATCH_UP_S 5.0
/* The gauge on PyTorch's GPU totals: its part of the earnings, and what one reading may cost. */
#define GAUGE_PART 0.3
#define GAUGE_S    0.02
/* What it may take of the job's time from the reserve, while the first answer is awaited. */
#define HURRIED_GAUGE_SHARE 0.025
/* A job that searches for its largest batch runs out of memory over and over. */
#define FAILURE_PERIOD_S 1.0
/* A process that is dying would show its memory coming back. A core dump can outlast the wait. */
#define DYING_S 3.0

struct job {
	struct tree tree;
	struct sampler sampler;
	GPtrArray *history;
	struct report *report;

	struct governor governor;
	struct window window;
	struct bursts bursts;
	struct lease gauge;
	struct rest rest;
	bool may_rest;
	int64_t most_entries;
	struct failure failure;
	double failure_due_s;
	GArray *deaths;
	double dying_since_s, grown_s, warm_up_s;
	uint64_t samples;
	enum need need;
	unsigned tried_families; /* those that the last analysis needed */
	bool saw_new_stack;
	double settled_s, cpu_wait_s, rise_due_s;
	int64_t glanced_bytes, glances; /* summed since the last sample */
	struct expenses expenses;
};

static void catch_up(const struct job *job)
{
	kernel__consume(job->tree.toolkit->kernel, now_s() + CATCH_UP_S);
}

/* Tells each process what the analysis is missing, and finds how much a window is needed. */
static void hand_out_wishes(struct job *job)
{
	unsigned needed_families = 0;

	job->need = NEED_NONE;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__want(tracee->collector, (bool[ACCOUNTS]){0});
	array_for_each (struct wish, wish, job->report->wishes) {
		struct tracee *tracee = tree__find(&job->tree, wish->generation);
		enum need need = wish->is_major               ? NEED_MAJOR
		                 : job->report->is_near_limit ? NEED_LAST
		                 : wish->is_unexplained       ? NEED_MINOR
		                                              : NEED_REFRESH;

		unsigned families = tracee ? tracee__want(tracee, wish->accounts) : 0;

		if (families)
			job->need = MAX(job->need, need);
		needed_families |= need > NEED_REFRESH ? families : 0;
	}
	if (needed_families & ~job->tried_families)
		window__change_course(&job->window);
	job->tried_families = needed_families;
}

static void analyse(struct job *job)
{
	report__free(job->report);
	job->report = analysis__run(job->history);
}

static int64_t glance(const struct job *job)
{
	int64_t bytes = 0;

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		bytes += ledger__anonymous_bytes(tracee->process);
	return bytes;
}

/* Large temporaries make single readings so noisy that their slope over 30 s is off by MB/s. */
static void add_mean(struct job *job, struct sample *sample)
{
	if (job->glances && !sample->is_landmark)
		readings__add(sample->readings, ACCOUNT_ANONYMOUS,
		              sample->host_bytes + job->glanced_bytes / job->glances - glance(job));
	job->glanced_bytes = job->glances = 0;
}

static void add_sample(struct job *job, struct sample *sample)
{
	if (job->warm_up_s && sample->at_s >= job->warm_up_s) {
		g_ptr_array_set_size(job->history, 0);
		job->sampler.opened_s = now_s();
		job->warm_up_s = 0;
	}
	tree__count_drops(&job->tree, &job->expenses);
	sample->id = ++job->samples;
	sample->expenses = job->expenses;
	sample->failure = job->failure;
	sample->is_landmark |= job->failure.is_new;
	g_array_append_vals(sample->deaths, job->deaths->data, job->deaths->len);
	job->failure.is_new = false;
	add_mean(job, sample);
	history__add(job->history, sample);
	analyse(job);
	job->grown_s = last_state__grown_s(job->report, job->grown_s);
	job->sampler.is_near_limit =
		job->report->is_near_limit && governor__allowance_s(&job->governor, NEED_MAJOR) > 0;
	hand_out_wishes(job);
	array_for_each (struct resource, resource, job->report->resources)
		if (resource->is_stirring ||
		    (resource->is_rising &&
		     resource->unexplained_bytes_per_s > resource->growth_bytes_per_s / 2))
			sampler__hurry(&job->sampler);
}

/* A sample of a process that was dying as it was read would show its memory coming back. */
static void add_if_sound(struct job *job, struct sample *sample)
{
	if (process__is_current(tree__root(&job->tree)))
		add_sample(job, sample);
	else
		sample__free(sample);
}

struct job *job__new(struct toolkit *toolkit, struct process *root, const struct job_opts *opts)
{
	struct job *job = g_new0(struct job, 1);

	job->history = history__new();
	job->governor = governor__start(opts->budget);
	job->gauge = lease__start(GAUGE_PART, GAUGE_S);
	job->deaths = array_of(struct death);
	job->warm_up_s = opts->warm_up_s;
	job->sampler.started_s = job->sampler.opened_s = job->settled_s = now_s();
	job->cpu_wait_s = process__cpu_wait_s(root);
	sampler__read_name(&job->sampler, root);
	job->may_rest = job->rest.is_resting = opts->may_rest;
	job->tree = (struct tree){.toolkit = toolkit,
	                          .cgroup = opts->cgroup,
	                          .owner = opts->reader,
	                          .is_exact = opts->is_exact,
	                          .is_resting = opts->may_rest};
	tree__init(&job->tree, root);
	toolkit->company.jobs++;
	toolkit->company.awake_jobs += !opts->may_rest;
	return job;
}

void job__free(struct job *job)
{
	if (!job)
		return;
	job->tree.toolkit->company.jobs--;
	job->tree.toolkit->company.awake_jobs -= !job->tree.is_resting;
	report__free(job->report);
	g_ptr_array_unref(job->history);
	g_array_unref(job->deaths);
	books__clear(&job->sampler.books);
	tree__clear(&job->tree);
	g_free(job);
}

void job__ration(struct job *job, double budget, int64_t most_entries)
{
	job->governor.budget = budget;
	job->most_entries = most_entries;
}

void job__enlist(const struct job *job, const struct process *process)
{
	kernel__enrol(job->tree.toolkit->kernel, process, job->tree.job, MAX_PROCESSES);
}

uint32_t job__id(const struct job *job)
{
	return job->tree.job;
}

void job__on_stack(struct job *job, const struct stack_event *event)
{
	const struct tracee *tracee = tree__find(&job->tree, event->generation);

	if (tracee && collector__on_stack(tracee->collector, event))
		job->saw_new_stack = true;
}

void job__on_relic(const struct job *job, const struct relic *relic)
{
	const struct tracee *tracee = tree__find(&job->tree, relic->generation);

	if (tracee)
		process__keep(tracee->process, relic->address, relic->data,
		              MIN(relic->bytes, sizeof(relic->data)));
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

static void steer_gauge(struct job *job, double earned_s, double running_s, double lost_s)
{
	if (sampler__is_hurried(&job->sampler) &&
	    governor__allowance_s(&job->governor, NEED_MAJOR) > GAUGE_S)
		earned_s = running_s * HURRIED_GAUGE_SHARE / GAUGE_PART;
	if (lease__update(&job->gauge, earned_s, lost_s))
		job->gauge.is_held = true;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__set_gauge(tracee->collector, job->gauge.is_held);
}

/* Processes that are slowed at the same time wait for each other once, and not in turn. */
static struct costs take_costs(const struct job *job, double earned_s)
{
	struct costs all = {0};

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees) {
		struct costs own =
			collector__settle(tracee->collector, earned_s / job->tree.tracees->len);

		all.lasting_s += own.lasting_s;
		all.window_s = fmax(all.window_s, own.window_s);
		all.gauge_s = fmax(all.gauge_s, own.gauge_s);
	}
	return all;
}

/* Brings the accounts up to now, and fills in the time that was run and lost. */
static void settle(struct job *job, struct window_inputs *in)
{
	double cpu_wait_s = fmax(process__cpu_wait_s(tree__root(&job->tree)), job->cpu_wait_s);
	bool is_steady = job->report && job->report->verdict == VERDICT_STEADY;
	struct costs costs;
	double earned_s;

	/* The kernel adds a wait only when it ends, so one step may be negative while the sum is
	 * right. */
	in->running_s = in->now - job->settled_s - (cpu_wait_s - job->cpu_wait_s);
	job->settled_s = in->now;
	job->cpu_wait_s = cpu_wait_s;
	earned_s = governor__earn(&job->governor, in->running_s, is_steady);
	costs = take_costs(job, earned_s);

	in->lost_s = job->sampler.books.lost_s + costs.lasting_s + costs.window_s + costs.gauge_s;
	job->sampler.books.lost_s = 0;
	steer_gauge(job, earned_s, in->running_s, costs.gauge_s);
	governor__charge(&job->governor, in->lost_s);
	job->expenses.running_s += in->running_s;
	job->expenses.lost_s += in->lost_s;
}

static void watch_for_rises(struct job *job, double now, double tick_s)
{
	int64_t bytes;

	if (now < job->rise_due_s)
		return;
	job->rise_due_s = now + 0.9 * tick_s;
	bytes = glance(job);
	job->glanced_bytes += bytes;
	job->glances++;
	bursts__observe(&job->bursts, now, bytes);
}

static void steer_window(struct job *job, struct window_inputs *in)
{
	enum phase before = job->window.phase;

	in->unix_s = clock_s(CLOCK_REALTIME);
	in->need = job->need;
	in->allowance_s = governor__allowance_s(&job->governor, job->need);
	in->bursts = &job->bursts;
	in->is_near_limit = job->sampler.is_near_limit;
	in->saw_new_stack = job->saw_new_stack;
	job->saw_new_stack = false;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		in->can_watch |= collector__can_watch(tracee->collector);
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

static bool take_failures(struct job *job)
{
	bool is_found = false;

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees) {
		if (!gpus__has_failure(&tracee->gpus))
			continue;
		kernel__consume(job->tree.toolkit->kernel, now_s() + TICK_S);
		is_found |= tracee__take_failure(tracee, &job->failure);
	}
	if (is_found) {
		job->failure.at_s = now_s() - job->sampler.started_s;
		job->failure_due_s = now_s() + FAILURE_PERIOD_S;
		job->sampler.books.nvml_due_s = 0;
	}
	return is_found;
}

static void enter_phase(struct job *job, enum phase phase)
{
	job->window.phase = phase;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__follow(tracee->collector, &job->window, tracee->survivors);
}

/* What a window has seen up to a death is all that there will be. */
static void cut_window_short(struct job *job)
{
	bool has_recorded = window__cut_short(&job->window, now_s());

	if (has_recorded)
		enter_phase(job, PHASE_DRAIN);
	enter_phase(job, PHASE_CLOSED);
	job->expenses.windows += has_recorded;
	job->window.closed_s = job->window.phase_start_s = now_s();
}

static struct sample *take_last_state(struct job *job)
{
	struct sample *sample = sampler__take(&job->sampler, &job->tree);

	last_state__skip_stall(job->history, job->deaths, job->grown_s);
	if (job->history->len)
		last_state__keep(sample, history__latest(job->history));
	sample->is_landmark = true;
	return sample;
}

/* Returns whether sampling has to wait. The main process's death is left to job__finish(). */
static bool mourn(struct job *job)
{
	bool is_dying = last_state__is_any_dying(&job->tree);

	job->dying_since_s = is_dying ? job->dying_since_s ?: now_s() : 0;
	if (last_state__take_deaths(&job->tree, false, now_s() - job->sampler.started_s,
	                            job->deaths)) {
		cut_window_short(job);
		add_sample(job, take_last_state(job));
		return true;
	}
	return is_dying && now_s() < job->dying_since_s + DYING_S;
}

bool job__is_slowed(const struct job *job)
{
	return job->window.phase >= PHASE_RECORD &&
	       job->window.lost_s >= SLOWED_SHARE * job->window.running_s;
}

/* Without NVML, only the probes can see a GPU's memory. */
static bool has_unseen_gpu(const struct job *job)
{
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		if (tracee->has_gpu_driver && !job->tree.toolkit->nvml.gpus)
			return true;
	return false;
}

static void rest_or_wake(struct job *job)
{
	bool is_resting;

	if (!job->may_rest || !job->report || job->window.phase != PHASE_CLOSED ||
	    job->sampler.in_census)
		return;
	rest__decide(&job->rest, job->report, now_s());
	is_resting = job->rest.is_resting && !has_unseen_gpu(job);
	if (is_resting == job->tree.is_resting)
		return;
	settle(job, &(struct window_inputs){.now = now_s()});
	job->tree.toolkit->company.awake_jobs += is_resting ? -1 : 1;
	if (job->most_entries)
		tree__limit_entries(&job->tree, job->most_entries);
	tree__set_resting(&job->tree, is_resting);
	job->need = NEED_NONE;
	job->window = (struct window){0};
	job->bursts = (struct bursts){0};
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
	if (!may_sample || mourn(job))
		return TICK_S;
	if (now_s() >= sampler__due_s(&job->sampler)) {
		settle(job, &(struct window_inputs){.now = now_s()});
		sample_if_due(job);
	}
	return fmax(sampler__due_s(&job->sampler) - now_s(), job->tree.is_resting ? TICK_S : 0);
}

double job__work(struct job *job, bool may_sample)
{
	struct window_inputs in = {.now = now_s()};
	double tick_s = job->window.phase == PHASE_CLOSED ? TICK_S : WINDOW_TICK_S;

	if (job->tree.is_resting)
		return work_at_rest(job, may_sample);
	if (job->most_entries)
		tree__limit_entries(&job->tree, job->most_entries);
	settle(job, &in);
	watch_for_rises(job, in.now, tick_s);
	steer_window(job, &in);
	if (mourn(job) || job__is_slowed(job) || !may_sample)
		return tick_s;
	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		tracee__follow_loader(tracee);
	sample_if_due(job);
	return CLAMP(sampler__due_s(&job->sampler) - now_s(), 0, tick_s);
}

bool job__is_resting(const struct job *job)
{
	return job->tree.is_resting;
}

const struct process *job__root(const struct job *job)
{
	return tree__root(&job->tree);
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
	bool has_ended = !process__is_current(tree__root(&job->tree));

	ptr_array_for_each (struct tracee, tracee, job->tree.tracees)
		collector__stop(tracee->collector);
	catch_up(job);
	settle(job, &(struct window_inputs){.now = now_s()});
	take_failures(job);
	last_state__take_deaths(&job->tree, true, now_s() - job->sampler.started_s, job->deaths);
	/* A job that never left its warm-up has shown nothing. */
	if (job->warm_up_s && job->history->len)
		g_ptr_array_remove_range(job->history, 0, job->history->len - 1);
	job->warm_up_s = 0;
	if (!has_ended) {
		add_sample(job, sampler__take(&job->sampler, &job->tree));
	} else if (job->failure.is_new || !rewind_history(job)) {
		cut_window_short(job);
		add_sample(job, take_last_state(job));
	}
}

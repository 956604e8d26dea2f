#include "session/probe_scheduler.h"

#include <math.h>

#include "session/stack_requests.h"

#define WINDOW_TICK_S 0.01
#define SLOWED_SHARE  0.3
#define SOON_S        3.0
/* Enough to empty a full ring of stacks, even under emulation. */
#define CATCH_UP_S 5.0
/* The gauge on PyTorch's GPU totals: its part of the earnings, and what one reading may cost. */
#define GAUGE_PART 0.3
#define GAUGE_S    0.02
/* What it may take of the job's time from the reserve, while the first answer is awaited. */
#define HURRIED_GAUGE_SHARE 0.025
/* It leaves this much of the reserve to the windows. */
#define KEPT_FROM_GAUGE_S 0.75

void probe_scheduler__init(struct probe_scheduler *scheduler, const struct process_tree *tree,
                           struct sampler *sampler, double budget)
{
	*scheduler = (struct probe_scheduler){
		.tree = tree,
		.sampler = sampler,
		.governor = governor__start(budget),
		.gauge = lease__start(GAUGE_PART, GAUGE_S),
		.run_clock = run_clock__start(tree),
	};
	for (enum family family = 0; family < FAMILIES; family++)
		scheduler->pools[family] = collector__start_lease(family);
}

void probe_scheduler__catch_up(const struct probe_scheduler *scheduler)
{
	kernel__consume(scheduler->tree->tracer->kernel, now_s() + CATCH_UP_S);
}

void probe_scheduler__follow(struct probe_scheduler *scheduler, const struct report *report)
{
	g_autoptr(GArray) requests = stack_requests__of(report);
	unsigned needed_families = 0;

	scheduler->wants_copies = false;
	scheduler->is_steady = report->verdict == VERDICT_STEADY;
	scheduler->need = NEED_NONE;
	ptr_array_for_each (struct tracee, tracee, scheduler->tree->tracees)
		collector__want(tracee->collector, (bool[ACCOUNTS]){0});
	array_for_each (struct stack_request, request, requests) {
		struct tracee *tracee = process_tree__find(scheduler->tree, request->generation);
		enum need need = request->is_major         ? NEED_MAJOR
		                 : report->is_near_limit   ? NEED_LAST
		                 : request->is_unexplained ? NEED_MINOR
		                                           : NEED_REFRESH;

		unsigned families = tracee ? tracee__want(tracee, request->accounts) : 0;

		if (families)
			scheduler->need = MAX(scheduler->need, need);
		scheduler->wants_copies |= need == NEED_MAJOR && request->accounts[ACCOUNT_COPIED];
		needed_families |= need > NEED_REFRESH ? families : 0;
	}
	if (needed_families & ~scheduler->tried_families)
		window__change_course(&scheduler->window);
	scheduler->tried_families = needed_families;
}

/* Large temporaries make single readings so noisy that their slope over 30 s is off by MB/s. */
void probe_scheduler__add_mean(struct probe_scheduler *scheduler, struct sample *sample)
{
	int64_t read_bytes = 0;

	/* As the sample had it: by now the temporaries are others. */
	ptr_array_for_each (struct job_process, job_process, scheduler->tree->processes)
		read_bytes += job_process->tracee ? job_process->counters.anonymous_bytes -
		                                            job_process->counters.swap_bytes
		                                  : 0;
	if (scheduler->polls && !sample->is_landmark)
		readings__add(sample->readings, ACCOUNT_ANONYMOUS,
		              sample->host_bytes - read_bytes +
		                      scheduler->polled_bytes / scheduler->polls);
	scheduler->polled_bytes = scheduler->polls = 0;
}

static void steer_gauge(struct probe_scheduler *scheduler, double earned_s, double running_s,
                        double lost_s)
{
	if (sampler__is_hurried(scheduler->sampler) &&
	    governor__allowance_s(&scheduler->governor, NEED_MAJOR) > KEPT_FROM_GAUGE_S)
		earned_s = running_s * HURRIED_GAUGE_SHARE / GAUGE_PART;
	lease__update_and_renew(&scheduler->gauge, earned_s, lost_s);
	ptr_array_for_each (struct tracee, tracee, scheduler->tree->tracees)
		collector__set_gauge(tracee->collector, scheduler->gauge.is_held);
}

static void steer_pool(struct probe_scheduler *scheduler, enum family family, double earned_s,
                       double lost_s)
{
	const GPtrArray *tracees = scheduler->tree->tracees;
	double share =
		lease__update_pool(&scheduler->pools[family], earned_s, lost_s, tracees->len);

	ptr_array_for_each (struct tracee, tracee, tracees)
		collector__trim_savings(tracee->collector, family, share);
}

/* Processes that are slowed at the same time wait for each other once, and not in turn. */
static struct costs take_costs(const struct probe_scheduler *scheduler, double earned_s)
{
	struct costs all = {0};

	ptr_array_for_each (struct tracee, tracee, scheduler->tree->tracees) {
		struct costs own = collector__settle(tracee->collector,
		                                     earned_s / scheduler->tree->tracees->len);

		for (enum family family = 0; family < FAMILIES; family++)
			all.lasting_s[family] += own.lasting_s[family];
		all.window_s = fmax(all.window_s, own.window_s);
		all.gauge_s = fmax(all.gauge_s, own.gauge_s);
	}
	return all;
}

/* Brings the accounts up to now, and fills in the time that was run and lost. */
static void settle(struct probe_scheduler *scheduler, struct window_inputs *in)
{
	struct costs costs;
	double earned_s;

	in->running_s = run_clock__lap(&scheduler->run_clock, scheduler->tree, in->now);
	earned_s = governor__earn(&scheduler->governor, in->running_s, scheduler->is_steady);
	costs = take_costs(scheduler, earned_s);

	in->lost_s = scheduler->sampler->totals.lost_s + costs.window_s + costs.gauge_s;
	scheduler->sampler->totals.lost_s = 0;
	for (enum family family = 0; family < FAMILIES; family++) {
		in->lost_s += costs.lasting_s[family];
		if (scheduler->pools[family].part)
			steer_pool(scheduler, family, earned_s, costs.lasting_s[family]);
	}
	steer_gauge(scheduler, earned_s, in->running_s, costs.gauge_s);
	governor__charge(&scheduler->governor, in->lost_s);
	scheduler->expenses.running_s += in->running_s;
	scheduler->expenses.lost_s += in->lost_s;
}

static void watch_for_rises(struct probe_scheduler *scheduler, double now, double tick_s)
{
	int64_t bytes = 0;

	if (now < scheduler->rise_due_s)
		return;
	scheduler->rise_due_s = now + 0.9 * tick_s;
	ptr_array_for_each (struct tracee, tracee, scheduler->tree->tracees) {
		bytes += proc_counters__anonymous_bytes(tracee->process);
		if (gpus__take_allocations(&tracee->gpus))
			bursts__note_rise(&scheduler->gpu_bursts, now);
	}
	scheduler->polled_bytes += bytes;
	scheduler->polls++;
	bursts__observe(&scheduler->bursts, now, bytes);
}

static void enter_phase(struct probe_scheduler *scheduler, enum phase phase)
{
	scheduler->window.phase = phase;
	ptr_array_for_each (struct tracee, tracee, scheduler->tree->tracees)
		collector__follow(tracee->collector, &scheduler->window, tracee->survivors);
}

/*
 * A steady leak takes a new segment at even intervals too, so a distant burst of the GPU's is
 * awaited only after a miss. It is also the sharper sign of what the host keeps at that moment.
 */
static const struct bursts *bursts_to_await(const struct probe_scheduler *scheduler, double now)
{
	struct forecast forecast = bursts__forecast(&scheduler->gpu_bursts, now);
	int attempts = scheduler->window.attempts;
	bool is_awaited = scheduler->tried_families & 1 << FAMILY_TENSOR
	                          ? attempts > 0 || forecast.earliest_s < now + SOON_S
	                          : attempts % 2 == 1;

	return forecast.is_bursty && is_awaited ? &scheduler->gpu_bursts : &scheduler->bursts;
}

static void steer_window(struct probe_scheduler *scheduler, struct window_inputs *in)
{
	enum phase before = scheduler->window.phase;

	in->unix_s = clock_s(CLOCK_REALTIME);
	in->need = scheduler->need;
	in->allowance_s = governor__allowance_s(&scheduler->governor, scheduler->need);
	in->bursts = bursts_to_await(scheduler, in->now);
	in->wants_copies = scheduler->wants_copies;
	in->is_near_limit = scheduler->sampler->is_near_limit;
	in->saw_new_stack = scheduler->saw_new_stack;
	scheduler->saw_new_stack = false;
	ptr_array_for_each (struct tracee, tracee, scheduler->tree->tracees)
		in->can_watch |= collector__can_watch(tracee->collector);
	if (!window__advance(&scheduler->window, in))
		return;
	g_debug("%.2f s: phase %d, need %d, allowance %.2f s, lost %.3f s",
	        in->now - scheduler->sampler->started_s, scheduler->window.phase, in->need,
	        in->allowance_s, scheduler->expenses.lost_s);
	if (before == PHASE_DRAIN) {
		probe_scheduler__catch_up(scheduler);
		scheduler->expenses.windows++;
		scheduler->need = NEED_NONE;
		scheduler->sampler->sample_due_s = 0;
	}
	enter_phase(scheduler, scheduler->window.phase);
}

void probe_scheduler__cut_window_short(struct probe_scheduler *scheduler)
{
	bool has_recorded = window__cut_short(&scheduler->window, now_s());

	if (has_recorded)
		enter_phase(scheduler, PHASE_DRAIN);
	enter_phase(scheduler, PHASE_CLOSED);
	scheduler->expenses.windows += has_recorded;
	scheduler->window.closed_s = scheduler->window.phase_start_s = now_s();
}

bool probe_scheduler__is_slowed(const struct probe_scheduler *scheduler)
{
	return scheduler->window.phase >= PHASE_RECORD &&
	       scheduler->window.lost_s >= SLOWED_SHARE * scheduler->window.running_s;
}

void probe_scheduler__settle(struct probe_scheduler *scheduler)
{
	settle(scheduler, &(struct window_inputs){.now = now_s()});
}

double probe_scheduler__tick(struct probe_scheduler *scheduler)
{
	struct window_inputs in = {.now = now_s()};
	double tick_s = scheduler->window.phase == PHASE_CLOSED ? TICK_S : WINDOW_TICK_S;

	if (scheduler->most_entries)
		process_tree__limit_entries(scheduler->tree, scheduler->most_entries);
	settle(scheduler, &in);
	watch_for_rises(scheduler, in.now, tick_s);
	steer_window(scheduler, &in);
	return tick_s;
}

void probe_scheduler__start_over(struct probe_scheduler *scheduler)
{
	probe_scheduler__settle(scheduler);
	scheduler->need = NEED_NONE;
	scheduler->window = (struct window){0};
	scheduler->bursts = scheduler->gpu_bursts = (struct bursts){0};
}

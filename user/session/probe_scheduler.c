#include "session/probe_scheduler.h"

#include <math.h>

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

void steering__init(struct steering *steering, const struct tree *tree, struct sampler *sampler,
                    double budget)
{
	*steering = (struct steering){
		.tree = tree,
		.sampler = sampler,
		.governor = governor__start(budget),
		.gauge = lease__start(GAUGE_PART, GAUGE_S),
		.stopwatch = stopwatch__start(tree),
	};
	for (enum family family = 0; family < FAMILIES; family++)
		steering->pools[family] = collector__start_lease(family);
}

void steering__catch_up(const struct steering *steering)
{
	kernel__consume(steering->tree->toolkit->kernel, now_s() + CATCH_UP_S);
}

void steering__follow(struct steering *steering, const struct report *report)
{
	unsigned needed_families = 0;

	steering->wants_copies = false;
	steering->is_steady = report->verdict == VERDICT_STEADY;
	steering->need = NEED_NONE;
	ptr_array_for_each (struct tracee, tracee, steering->tree->tracees)
		collector__want(tracee->collector, (bool[ACCOUNTS]){0});
	array_for_each (struct wish, wish, report->wishes) {
		struct tracee *tracee = tree__find(steering->tree, wish->generation);
		enum need need = wish->is_major          ? NEED_MAJOR
		                 : report->is_near_limit ? NEED_LAST
		                 : wish->is_unexplained  ? NEED_MINOR
		                                         : NEED_REFRESH;

		unsigned families = tracee ? tracee__want(tracee, wish->accounts) : 0;

		if (families)
			steering->need = MAX(steering->need, need);
		steering->wants_copies |= need == NEED_MAJOR && wish->accounts[ACCOUNT_COPIED];
		needed_families |= need > NEED_REFRESH ? families : 0;
	}
	if (needed_families & ~steering->tried_families)
		window__change_course(&steering->window);
	steering->tried_families = needed_families;
}

/* Large temporaries make single readings so noisy that their slope over 30 s is off by MB/s. */
void steering__add_mean(struct steering *steering, struct sample *sample)
{
	int64_t read_bytes = 0;

	/* As the sample had it: by now the temporaries are others. */
	ptr_array_for_each (struct kin, kin, steering->tree->kin)
		read_bytes +=
			kin->tracee ? kin->ledger.anonymous_bytes - kin->ledger.swap_bytes : 0;
	if (steering->glances && !sample->is_landmark)
		readings__add(sample->readings, ACCOUNT_ANONYMOUS,
		              sample->host_bytes - read_bytes +
		                      steering->glanced_bytes / steering->glances);
	steering->glanced_bytes = steering->glances = 0;
}

static void steer_gauge(struct steering *steering, double earned_s, double running_s, double lost_s)
{
	if (sampler__is_hurried(steering->sampler) &&
	    governor__allowance_s(&steering->governor, NEED_MAJOR) > KEPT_FROM_GAUGE_S)
		earned_s = running_s * HURRIED_GAUGE_SHARE / GAUGE_PART;
	lease__update_and_renew(&steering->gauge, earned_s, lost_s);
	ptr_array_for_each (struct tracee, tracee, steering->tree->tracees)
		collector__set_gauge(tracee->collector, steering->gauge.is_held);
}

static void steer_pool(struct steering *steering, enum family family, double earned_s,
                       double lost_s)
{
	const GPtrArray *tracees = steering->tree->tracees;
	double share = lease__update_pool(&steering->pools[family], earned_s, lost_s, tracees->len);

	ptr_array_for_each (struct tracee, tracee, tracees)
		collector__trim_savings(tracee->collector, family, share);
}

/* Processes that are slowed at the same time wait for each other once, and not in turn. */
static struct costs take_costs(const struct steering *steering, double earned_s)
{
	struct costs all = {0};

	ptr_array_for_each (struct tracee, tracee, steering->tree->tracees) {
		struct costs own = collector__settle(tracee->collector,
		                                     earned_s / steering->tree->tracees->len);

		for (enum family family = 0; family < FAMILIES; family++)
			all.lasting_s[family] += own.lasting_s[family];
		all.window_s = fmax(all.window_s, own.window_s);
		all.gauge_s = fmax(all.gauge_s, own.gauge_s);
	}
	return all;
}

/* Brings the accounts up to now, and fills in the time that was run and lost. */
static void settle(struct steering *steering, struct window_inputs *in)
{
	struct costs costs;
	double earned_s;

	in->running_s = stopwatch__lap(&steering->stopwatch, steering->tree, in->now);
	earned_s = governor__earn(&steering->governor, in->running_s, steering->is_steady);
	costs = take_costs(steering, earned_s);

	in->lost_s = steering->sampler->books.lost_s + costs.window_s + costs.gauge_s;
	steering->sampler->books.lost_s = 0;
	for (enum family family = 0; family < FAMILIES; family++) {
		in->lost_s += costs.lasting_s[family];
		if (steering->pools[family].part)
			steer_pool(steering, family, earned_s, costs.lasting_s[family]);
	}
	steer_gauge(steering, earned_s, in->running_s, costs.gauge_s);
	governor__charge(&steering->governor, in->lost_s);
	steering->expenses.running_s += in->running_s;
	steering->expenses.lost_s += in->lost_s;
}

static void watch_for_rises(struct steering *steering, double now, double tick_s)
{
	int64_t bytes = 0;

	if (now < steering->rise_due_s)
		return;
	steering->rise_due_s = now + 0.9 * tick_s;
	ptr_array_for_each (struct tracee, tracee, steering->tree->tracees) {
		bytes += ledger__anonymous_bytes(tracee->process);
		if (gpus__take_allocations(&tracee->gpus))
			bursts__note_rise(&steering->gpu_bursts, now);
	}
	steering->glanced_bytes += bytes;
	steering->glances++;
	bursts__observe(&steering->bursts, now, bytes);
}

static void enter_phase(struct steering *steering, enum phase phase)
{
	steering->window.phase = phase;
	ptr_array_for_each (struct tracee, tracee, steering->tree->tracees)
		collector__follow(tracee->collector, &steering->window, tracee->survivors);
}

/*
 * A steady leak takes a new segment at even intervals too, so a distant burst of the GPU's is
 * awaited only after a miss. It is also the sharper sign of what the host keeps at that moment.
 */
static const struct bursts *bursts_to_await(const struct steering *steering, double now)
{
	struct forecast forecast = bursts__forecast(&steering->gpu_bursts, now);
	int attempts = steering->window.attempts;
	bool is_awaited = steering->tried_families & 1 << FAMILY_TENSOR
	                          ? attempts > 0 || forecast.earliest_s < now + SOON_S
	                          : attempts % 2 == 1;

	return forecast.is_bursty && is_awaited ? &steering->gpu_bursts : &steering->bursts;
}

static void steer_window(struct steering *steering, struct window_inputs *in)
{
	enum phase before = steering->window.phase;

	in->unix_s = clock_s(CLOCK_REALTIME);
	in->need = steering->need;
	in->allowance_s = governor__allowance_s(&steering->governor, steering->need);
	in->bursts = bursts_to_await(steering, in->now);
	in->wants_copies = steering->wants_copies;
	in->is_near_limit = steering->sampler->is_near_limit;
	in->saw_new_stack = steering->saw_new_stack;
	steering->saw_new_stack = false;
	ptr_array_for_each (struct tracee, tracee, steering->tree->tracees)
		in->can_watch |= collector__can_watch(tracee->collector);
	if (!window__advance(&steering->window, in))
		return;
	g_debug("%.2f s: phase %d, need %d, allowance %.2f s, lost %.3f s",
	        in->now - steering->sampler->started_s, steering->window.phase, in->need,
	        in->allowance_s, steering->expenses.lost_s);
	if (before == PHASE_DRAIN) {
		steering__catch_up(steering);
		steering->expenses.windows++;
		steering->need = NEED_NONE;
		steering->sampler->sample_due_s = 0;
	}
	enter_phase(steering, steering->window.phase);
}

void steering__cut_window_short(struct steering *steering)
{
	bool has_recorded = window__cut_short(&steering->window, now_s());

	if (has_recorded)
		enter_phase(steering, PHASE_DRAIN);
	enter_phase(steering, PHASE_CLOSED);
	steering->expenses.windows += has_recorded;
	steering->window.closed_s = steering->window.phase_start_s = now_s();
}

bool steering__is_slowed(const struct steering *steering)
{
	return steering->window.phase >= PHASE_RECORD &&
	       steering->window.lost_s >= SLOWED_SHARE * steering->window.running_s;
}

void steering__settle(struct steering *steering)
{
	settle(steering, &(struct window_inputs){.now = now_s()});
}

double steering__tick(struct steering *steering)
{
	struct window_inputs in = {.now = now_s()};
	double tick_s = steering->window.phase == PHASE_CLOSED ? TICK_S : WINDOW_TICK_S;

	if (steering->most_entries)
		tree__limit_entries(steering->tree, steering->most_entries);
	settle(steering, &in);
	watch_for_rises(steering, in.now, tick_s);
	steer_window(steering, &in);
	return tick_s;
}

void steering__start_over(struct steering *steering)
{
	steering__settle(steering);
	steering->need = NEED_NONE;
	steering->window = (struct window){0};
	steering->bursts = steering->gpu_bursts = (struct bursts){0};
}

#include "probe/window.h"

#include <math.h>

#define LEAST_ALLOWANCE_S 0.25
#define RECORD_LOST_S     0.3
#define MOST_LOST_S       0.7
#define WATCH_LOST_S      0.35
#define DRAIN_LOST_S      0.15
#define FIRST_RECORD_S    1.2
/* A window that has cost less may as well wait for more bursts. */
#define CHEAP_LOST_S     0.03
#define LONGEST_RECORD_S 20.0
/* Long enough for the next sample to say whether the last window was enough. */
#define PAUSE_S         1.0
#define LAST_PAUSE_S    5.0
#define REFRESH_PAUSE_S 60.0
#define LONGEST_PAUSE_S 900.0
/* Ranks on different hosts wait for each other, so their routine windows should coincide. */
#define REFRESH_BOUNDARY_S 10.0

static enum phase start_recording(struct window *window, const struct window_inputs *in,
                                  bool awaits_burst)
{
	bool is_thorough = awaits_burst || window->attempts;

	window->awaits_burst = awaits_burst;
	window->was_cut_short = window->waited_in_vain = false;
	window->record_most_lost_s =
		fmin(is_thorough ? MOST_LOST_S : RECORD_LOST_S, 0.65 * in->allowance_s);
	/* Where probes cost little, it is the clock that ends a window; slow steps get more each
	 * time. */
	window->record_most_s =
		fmin(ldexp(awaits_burst ? 3 : FIRST_RECORD_S, MIN(window->attempts, 8)),
	             LONGEST_RECORD_S);
	return PHASE_RECORD;
}

/* What hardly matters is looked for ever more rarely, and so is what is known. */
static double pause_s(const struct window *window, const struct window_inputs *in)
{
	double known_s =
		in->holders_explain ? LONGEST_PAUSE_S : fmin(in->stood_s / 2, LONGEST_PAUSE_S);

	if (in->need == NEED_MAJOR && in->is_near_limit)
		return PAUSE_S / 4;
	if (in->need >= NEED_LAST)
		return in->need == NEED_LAST ? LAST_PAUSE_S : PAUSE_S;
	return in->need == NEED_MINOR ? fmin(ldexp(PAUSE_S, CLAMP(window->attempts, 0, 10)),
	                                     fmax(REFRESH_PAUSE_S, known_s))
	                              : fmax(REFRESH_PAUSE_S, known_s);
}

/*
 * Temporaries that swing make false bursts, and a new stack is then the better sign. A burst may
 * call no cheap function, though, so after a wait in vain the forecast gets a turn.
 */
static bool is_patient(const struct window *window, const struct window_inputs *in)
{
	return in->can_watch && !in->is_near_limit && !window->waited_in_vain &&
	       bursts__forecast(in->bursts, in->now).is_erratic;
}

static enum phase from_closed(struct window *window, const struct window_inputs *in)
{
	if (in->need == NEED_REFRESH || in->need == NEED_LAST)
		window->attempts = 0;
	if (window->closed_s && in->now < window->closed_s + pause_s(window, in))
		return PHASE_CLOSED;
	if (in->need == NEED_NONE)
		window->attempts = 0;
	if (in->allowance_s < LEAST_ALLOWANCE_S)
		return PHASE_CLOSED;
	window->need = in->need;
	if (in->need == NEED_REFRESH)
		return fmod(in->unix_s, REFRESH_BOUNDARY_S) < 0.3
		               ? start_recording(window, in, false)
		               : PHASE_CLOSED;
	if ((in->is_near_limit && !window->attempts) || in->wants_copies)
		return start_recording(window, in, false);
	if ((window->attempts && in->can_watch) || is_patient(window, in) ||
	    bursts__forecast(in->bursts, in->now).is_bursty)
		return PHASE_WATCH;
	return start_recording(window, in, false);
}

static enum phase from_watch(struct window *window, const struct window_inputs *in)
{
	struct forecast forecast = bursts__forecast(in->bursts, in->now);
	double most_lost_s = fmin(WATCH_LOST_S, in->allowance_s);

	if (in->need <= NEED_REFRESH)
		return PHASE_CLOSED;
	if (in->wants_copies)
		return start_recording(window, in, false);
	if (in->saw_new_stack) {
		start_recording(window, in, false);
		window->record_most_lost_s = fmin(window->record_most_lost_s, RECORD_LOST_S / 2);
		window->record_most_s = 1;
		return PHASE_RECORD;
	}
	if (is_patient(window, in)) {
		if (window->lost_s < most_lost_s &&
		    in->now - window->phase_start_s < 1.5 * forecast.longest_gap_s)
			return PHASE_WATCH;
		start_recording(window, in, false);
		window->waited_in_vain = true;
		return PHASE_RECORD;
	}
	if (forecast.is_bursty && forecast.is_long && in->now - in->bursts->last_rise_s < 0.05)
		return start_recording(window, in, false);
	if (forecast.is_bursty && !forecast.is_long && in->now >= forecast.earliest_s)
		return start_recording(window, in, true);
	if (window->lost_s > most_lost_s ||
	    (!forecast.is_bursty && in->now - window->phase_start_s > 2.0 * window->attempts))
		return start_recording(window, in, false);
	return PHASE_WATCH;
}

static enum phase end_recording(struct window *window, double now)
{
	window->recorded_s = fmax(now - window->phase_start_s, 1e-3);
	window->progress_s =
		window->recorded_s * fmax(1 - window->lost_s / fmax(window->running_s, 1e-6), 0.1);
	return PHASE_DRAIN;
}

static enum phase from_record(struct window *window, const struct window_inputs *in)
{
	double elapsed_s = in->now - window->phase_start_s;
	/* A block may be written, which is what a burst shows, just before the one that is kept is
	 * made. */
	bool saw_burst = window->awaits_burst && in->bursts->starts_s[0] > window->phase_start_s &&
	                 in->now - in->bursts->last_rise_s > 0.1 && window->lost_s > CHEAP_LOST_S;

	if (!saw_burst && window->lost_s < window->record_most_lost_s &&
	    elapsed_s < window->record_most_s)
		return PHASE_RECORD;
	return end_recording(window, in->now);
}

static enum phase from_drain(struct window *window, const struct window_inputs *in)
{
	if (window->lost_s < fmin(DRAIN_LOST_S, window->record_most_lost_s / 2) &&
	    in->now - window->phase_start_s < fmax(window->recorded_s, 0.7))
		return PHASE_DRAIN;
	window->attempts = MAX(window->attempts + (window->need > NEED_REFRESH), 0);
	window->closed_s = in->now;
	return PHASE_CLOSED;
}

bool window__advance(struct window *window, const struct window_inputs *in)
{
	static enum phase (*const next_phase[])(struct window *, const struct window_inputs *) = {
		[PHASE_CLOSED] = from_closed,
		[PHASE_WATCH] = from_watch,
		[PHASE_RECORD] = from_record,
		[PHASE_DRAIN] = from_drain,
	};
	enum phase next;

	window->lost_s += in->lost_s;
	window->running_s += in->running_s;
	next = next_phase[window->phase](window, in);
	if (next == window->phase)
		return false;
	window->phase = next;
	window->phase_start_s = in->now;
	window->lost_s = window->running_s = 0;
	return true;
}

void window__change_course(struct window *window)
{
	window->record_most_s = fmin(window->record_most_s, FIRST_RECORD_S);
	window->recorded_s = fmin(window->recorded_s, FIRST_RECORD_S);
	window->attempts = window->phase == PHASE_CLOSED || window->phase == PHASE_WATCH ? 0 : -1;
}

bool window__cut_short(struct window *window, double now)
{
	window->was_cut_short = true;
	if (window->phase == PHASE_RECORD)
		window->phase = end_recording(window, now);
	return window->phase == PHASE_DRAIN;
}

/* Sees the limit coming, and afterwards says what memory had to do with a death. */
#include <math.h>

#include "analysis/inquiry.h"

/* Resident memory creeps for a while in healthy jobs too, so by itself it needs more evidence. */
#define LONG_SPAN_S 18.0
#define NEAR_S      25.0
/* What happens within this time before an OOM kill, and was not happening before, is a spike. */
#define SPIKE_S     3.0
#define SPIKE_SHARE 0.3

/* The host's slope over the span that ends at a sample. */
static double slope_until(const GPtrArray *history, size_t last, double span_s)
{
	g_autoptr(GArray) series = growth__host_series(history);

	return trend__slope((struct point *)series->data, last + 1, span_s);
}

void ending__set_pace(struct inquiry *inquiry)
{
	struct report *report = inquiry->report;
	const struct sample *latest = report->latest;
	bool has_run_out;

	report->death = sample__principal_death(latest);
	has_run_out =
		latest->failure.is_new || (report->death && report->death->end >= END_CGROUP_OOM);
	report->is_near_limit =
		latest->limit.bytes && inquiry->history->len >= 3 &&
		(double)latest->limit.room_bytes < NEAR_S * slope_until(inquiry->history,
	                                                                inquiry->history->len - 1,
	                                                                DEFAULT_SPAN_S);
	inquiry->suspect_span_s =
		has_run_out || report->is_near_limit ? TREND_HASTY_SPAN_S : TREND_SUSPECT_SPAN_S;
	inquiry->sure_span_s = has_run_out ? TREND_HASTY_SPAN_S : TREND_LEAST_SPAN_S;
	inquiry->long_span_s = has_run_out ? TREND_HASTY_SPAN_S : LONG_SPAN_S;
}

static int64_t resident_bytes(const struct sample *sample, int pid)
{
	array_for_each (struct process_sample, process, sample->processes) {
		const struct reading *anonymous =
			readings__find(process->readings, ACCOUNT_ANONYMOUS);
		const struct reading *files = readings__find(process->readings, ACCOUNT_FILE_CACHE);

		if (process->pid == pid && anonymous && files)
			return anonymous->amount + files->amount;
	}
	return 0;
}

/* The victim has gained most of the room that there was, far faster than the job was growing. */
static bool is_spike(const struct inquiry *inquiry)
{
	struct report *report = inquiry->report;
	const struct sample *const *samples = (void *)inquiry->history->pdata, *before;
	size_t index = 0;

	while (index + 1 < inquiry->history->len &&
	       samples[index + 1]->at_s < report->death->at_s - SPIKE_S)
		index++;
	before = samples[index];
	report->spike_s = report->death->at_s - before->at_s;
	report->spike_bytes =
		(double)(report->death->peak_bytes - resident_bytes(before, report->death->pid));
	if (index < 2)
		return !report__resource(report, -1)->is_growing && index &&
		       report->spike_bytes > SPIKE_SHARE * (double)before->limit.room_bytes;
	return report->spike_bytes > SPIKE_SHARE * (double)before->limit.room_bytes &&
	       slope_until(inquiry->history, index, DEFAULT_SPAN_S) * report->spike_s <
	               SPIKE_SHARE * report->spike_bytes;
}

void ending__explain(const struct inquiry *inquiry)
{
	struct report *report = inquiry->report;
	const struct death *death = report->death;

	if (!death || (death->end == END_EXIT && !death->number))
		return;
	if (death->end >= END_CGROUP_OOM && is_spike(inquiry)) {
		report->cause = CAUSE_SPIKE;
		return;
	}
	report->spike_bytes = 0;
	if (death->end >= END_CGROUP_OOM)
		report->cause =
			report__resource(report, -1)->is_growing ? CAUSE_GROWTH : CAUSE_NO_ROOM;
	else if (report->latest->failure.is_new)
		report->cause = CAUSE_GPU;
	else if (death->refused_bytes)
		report->cause = CAUSE_REFUSED;
	else
		report->cause =
			report->verdict == VERDICT_STEADY ? CAUSE_NOT_MEMORY : CAUSE_UNKNOWN;
}

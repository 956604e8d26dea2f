#include "analysis/ending.h"

#include "analysis/constants.h"
#include "analysis/forecast.h"

bool ending__has_run_out(const struct sample *latest)
{
	const struct death *death = sample__principal_death(latest);

	return latest->failure.is_new || (death && death__is_oom_kill(death));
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

/* The victim has gained much of the room that there was, far faster than the job was growing. */
static bool is_spike(struct report *report)
{
	const struct sample *const *samples = (void *)report->history->pdata, *before;
	size_t index = 0;

	while (index + 1 < report->history->len &&
	       samples[index + 1]->at_s < report->death->at_s - TRANSIENT_S)
		index++;
	before = samples[index];
	report->spike_s = report->death->at_s - before->at_s;
	report->spike_bytes =
		(double)(report->death->peak_bytes - resident_bytes(before, report->death->pid));
	if (index < 2)
		return !report__resource(report, -1)->is_growing && index &&
		       report->spike_bytes > MAJOR_SHARE * (double)before->limit.room_bytes;
	return report->spike_bytes > MAJOR_SHARE * (double)before->limit.room_bytes &&
	       forecast__recent_bytes_per_s(report->history, index) * report->spike_s <
	               MAJOR_SHARE * report->spike_bytes;
}

void ending__explain(struct report *report)
{
	const struct death *death = sample__principal_death(report->latest);

	report->death = death;
	if (!death || (death->end == END_EXIT && !death->number))
		return;
	if (death__is_oom_kill(death) && is_spike(report)) {
		report->cause = CAUSE_SPIKE;
		return;
	}
	report->spike_bytes = 0;
	if (death__is_oom_kill(death))
		report->cause =
			report__resource(report, -1)->is_growing ? CAUSE_GROWTH : CAUSE_NO_ROOM;
	else if (report->latest->failure.is_new)
		report->cause = CAUSE_GPU;
	else if (death->end == END_UNKNOWN && !death->is_inferred)
		report->cause = CAUSE_UNKNOWN;
	else if (death->refused_bytes)
		report->cause = CAUSE_REFUSED;
	else
		report->cause =
			report->verdict == VERDICT_STEADY ? CAUSE_NOT_MEMORY : CAUSE_UNKNOWN;
}

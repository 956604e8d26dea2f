#include "session/idle_policy.h"

#include <math.h>

#define LEAST_AWAKE_S  45.0
#define LEAST_STEADY_S 15.0
/* A job whose totals keep hinting at growth that is not there is believed ever more slowly. */
#define FIRST_DOUBT_S     15.0
#define MOST_FALSE_ALARMS 6
/* A jump above all that it has had needs no trend. */
#define JUMP_BYTES (64 * MIB)
#define JUMP_SHARE 0.1
/* Each pause may be this many times the last. At BLOCKS times, the analysis sees a gap. */
#define PAUSE_GROWTH 4.0
#define MOST_STILL_S 120.0
/* A glance sees neither copies nor files in tmpfs. At this rate, those cannot use up the room. */
#define UNSEEN_BYTES_PER_S (100 * MIB)

static bool hints_at_growth(const struct report *report)
{
	array_for_each (struct resource, resource, report->resources)
		if (resource->is_growing || resource->is_rising || resource->is_creeping)
			return true;
	return false;
}

static bool must_wake(struct idle_policy *policy, const struct report *report, double now)
{
	double doubt_s = policy->false_alarms ? ldexp(FIRST_DOUBT_S, policy->false_alarms) : 0;

	if (!policy->high_bytes)
		policy->high_bytes = report->latest->host_bytes;
	return report->is_near_limit ||
	       (double)(report->latest->host_bytes - policy->high_bytes) >
	               fmax(JUMP_BYTES, JUMP_SHARE * (double)policy->high_bytes) ||
	       (hints_at_growth(report) && now >= policy->changed_s + doubt_s);
}

static bool may_rest(struct idle_policy *policy, const struct report *report, double now)
{
	policy->high_bytes = MAX(policy->high_bytes, report->latest->host_bytes);
	policy->steady_s = report->verdict == VERDICT_STEADY && !report->is_near_limit
	                           ? policy->steady_s ?: now
	                           : 0;
	if (report->verdict == VERDICT_GROWING)
		policy->false_alarms = -1;
	return policy->steady_s && now >= policy->steady_s + LEAST_STEADY_S &&
	       now >= policy->changed_s + LEAST_AWAKE_S;
}

bool idle_policy__decide(struct idle_policy *policy, const struct report *report, double now)
{
	if (!(policy->is_resting ? must_wake : may_rest)(policy, report, now))
		return false;
	policy->is_resting = !policy->is_resting;
	policy->changed_s = now;
	policy->steady_s = 0;
	if (policy->is_resting)
		policy->false_alarms = MIN(policy->false_alarms + 1, MOST_FALSE_ALARMS);
	return true;
}

double idle_policy__still_s(const struct idle_policy *policy, const struct report *report,
                            double now)
{
	const GPtrArray *history = report->history;
	const struct sample *latest = report->latest,
			    *before = history->pdata[history->len - MIN(history->len, 2)];

	/* Nor does it see a GPU. */
	if (!policy->is_resting || report->verdict != VERDICT_STEADY || hints_at_growth(report) ||
	    latest->gpus->len)
		return 0;
	return fmin(PAUSE_GROWTH * fmin(latest->at_s - before->at_s, now - policy->stirred_s),
	            fmin((double)latest->limit.room_bytes / UNSEEN_BYTES_PER_S, MOST_STILL_S));
}

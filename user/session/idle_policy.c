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

static bool hints_at_growth(const struct report *report)
{
	array_for_each (struct resource, resource, report->resources)
		if (resource->is_growing || resource->is_rising || resource->is_stirring)
			return true;
	return false;
}

static bool must_wake(struct rest *rest, const struct report *report, double now)
{
	double doubt_s = rest->false_alarms ? ldexp(FIRST_DOUBT_S, rest->false_alarms) : 0;

	if (!rest->high_bytes)
		rest->high_bytes = report->latest->host_bytes;
	return report->is_near_limit ||
	       (double)(report->latest->host_bytes - rest->high_bytes) >
	               fmax(JUMP_BYTES, JUMP_SHARE * (double)rest->high_bytes) ||
	       (hints_at_growth(report) && now >= rest->changed_s + doubt_s);
}

static bool may_rest(struct rest *rest, const struct report *report, double now)
{
	rest->high_bytes = MAX(rest->high_bytes, report->latest->host_bytes);
	rest->steady_s = report->verdict == VERDICT_STEADY && !report->is_near_limit
	                         ? rest->steady_s ?: now
	                         : 0;
	if (report->verdict == VERDICT_GROWING)
		rest->false_alarms = -1;
	return rest->steady_s && now >= rest->steady_s + LEAST_STEADY_S &&
	       now >= rest->changed_s + LEAST_AWAKE_S;
}

bool rest__decide(struct rest *rest, const struct report *report, double now)
{
	if (!(rest->is_resting ? must_wake : may_rest)(rest, report, now))
		return false;
	rest->is_resting = !rest->is_resting;
	rest->changed_s = now;
	rest->steady_s = 0;
	if (rest->is_resting)
		rest->false_alarms = MIN(rest->false_alarms + 1, MOST_FALSE_ALARMS);
	return true;
}

#include "analysis/leak_test.h"

#include <math.h>

#include "analysis/constants.h"
#include "base/units.h"

/* A job can be steady between two rare steps, so the whole run counts as well as its end. */
static double most_possible_per_s(const struct resource *resource)
{
	return fmax(resource->most_run_bytes_per_s,
	            resource->is_growing ? resource__rate(resource)->high_bytes_per_s : -INFINITY);
}

static bool rules_out(const struct report *report, const struct resource *resource,
                      double most_bytes_per_s)
{
	if (most_bytes_per_s > 0)
		return most_possible_per_s(resource) <= most_bytes_per_s;
	return most_possible_per_s(resource) * report->observed_s <= LEAST_RESIDENT_RISE_BYTES;
}

enum leak_test_result leak_test__judge(const struct report *report, double most_bytes_per_s,
                                       char **reason)
{
	array_for_each (struct resource, resource, report->resources) {
		double bytes_per_s = resource__rate(resource)->bytes_per_s;

		if (resource->is_growing && bytes_per_s > most_bytes_per_s) {
			*reason = g_strdup_printf("%s grows by %s/s, and %s/s are allowed",
			                          resource->name, units__bytes(bytes_per_s).text,
			                          units__bytes(most_bytes_per_s).text);
			return LEAK_TEST_FAILED;
		}
	}
	if (report->verdict == VERDICT_UNDECIDED) {
		*reason = g_strdup(report->waiting_for);
		return LEAK_TEST_UNDECIDED;
	}
	array_for_each (struct resource, resource, report->resources) {
		if (!rules_out(report, resource, most_bytes_per_s)) {
			*reason = g_strdup_printf(
				"over the whole run, %s may have grown by up to %s/s, and %s/s are "
				"allowed. Run for longer, or leave an early rise out with a "
				"warm-up",
				resource->name, units__bytes(most_possible_per_s(resource)).text,
				units__bytes(most_bytes_per_s).text);
			return LEAK_TEST_UNDECIDED;
		}
	}
	return LEAK_TEST_PASSED;
}

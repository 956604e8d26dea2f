#include "session/standing.h"

#include <math.h>

#include "analysis/constants.h"
#include "session/stack_requests.h"

/* A total is compared with its highest between these ages. A new leak needs the first to show. */
#define NEWEST_COMPARED_S 15.0
#define OLDEST_COMPARED_S 60.0
#define DEPARTURE_BYTES   (2 * PAGE_RESOLUTION_BYTES)

/* The mean since the sample before is less noisy, where there is one. */
static double level_of(const struct sample *sample, int gpu)
{
	const struct reading *mean =
		gpu < 0 ? readings__find(sample->readings, ACCOUNT_ANONYMOUS) : NULL;

	return (double)(mean ? mean->amount : sample__used_bytes(sample, gpu));
}

static bool departs(const struct report *report, const struct resource *resource)
{
	double bytes_per_s = resource->is_growing
	                             ? (1 + MINOR_SHARE) *
	                                       fmax(resource__explained_bytes_per_s(resource), 0)
	                             : 0,
	       most_bytes = -INFINITY;

	ptr_array_for_each (const struct sample, sample, report->history) {
		double age_s = report->latest->at_s - sample->at_s;

		if (age_s >= NEWEST_COMPARED_S && age_s <= OLDEST_COMPARED_S)
			most_bytes = fmax(most_bytes,
			                  level_of(sample, resource->gpu) + bytes_per_s * age_s);
	}
	return level_of(report->latest, resource->gpu) > most_bytes + DEPARTURE_BYTES;
}

static bool is_open(const struct report *report, const GArray *requests)
{
	array_for_each (struct stack_request, request, requests)
		if (request->is_major)
			return true;
	array_for_each (struct resource, resource, report->resources)
		if (resource__needs_samples(resource) || departs(report, resource) ||
		    (resource->seconds_to_limit && resource->seconds_to_limit < SETTLED_S))
			return true;
	return report->waiting_for || report->is_near_limit;
}

double standing__update(struct standing *standing, const struct report *report,
                        const GArray *requests)
{
	uint64_t answer = report->verdict;

	array_for_each (struct resource, resource, report->resources) {
		const struct finding *culprit = report__culprit(report, resource->gpu);

		answer = hash_mix(answer, culprit ? culprit->cause : 0);
	}
	if (answer != standing->answer || is_open(report, requests))
		*standing = (struct standing){answer, report->latest->at_s};
	return report->latest->at_s - standing->since_s;
}

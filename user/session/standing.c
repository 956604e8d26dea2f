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

/* What the answer lets it gain in that time. An even rise leaves less room for error. */
static double foretold_bytes(const struct resource *resource, double span_s)
{
	const struct rate *rate = &resource->growth;
	double bytes = fmax(resource__explained_bytes_per_s(resource), 0) * span_s,
	       noise_bytes = (rate->high_bytes_per_s - rate->bytes_per_s) * resource->span_s;

	if (!resource->is_growing)
		return 0;
	return fmin((1 + MINOR_SHARE) * bytes,
	            fmax(bytes, rate->bytes_per_s * span_s) + noise_bytes);
}

static bool departs(const struct report *report, const struct resource *resource)
{
	double most_bytes = -INFINITY;

	ptr_array_for_each (const struct sample, sample, report->history) {
		double age_s = report->latest->at_s - sample->at_s;

		if (age_s >= NEWEST_COMPARED_S && age_s <= OLDEST_COMPARED_S)
			most_bytes = fmax(most_bytes, level_of(sample, resource->gpu) +
			                                      foretold_bytes(resource, age_s));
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

bool standing__holders_explain(const struct report *report)
{
	double whole_per_s = 0, held_per_s = 0;

	array_for_each (struct finding, finding, report->findings) {
		const struct holder *holder = finding->held_by;

		if (finding->kind == KIND_RETAINED || finding->kind == KIND_FILE_CACHE)
			continue;
		whole_per_s += finding->bytes_per_s;
		/* A holder is in one process, and stands for those of the others. */
		if (finding->stack && holder && holder->items_per_s > 0 &&
		    ALIKE_RATES * holder->bytes_per_s >
		            g_array_index(finding->parts, struct part, 0).bytes_per_s)
			held_per_s += finding->bytes_per_s;
	}
	return held_per_s > (1 - MINOR_SHARE) * whole_per_s;
}

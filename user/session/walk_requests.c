#include "session/walk_requests.h"

#include <math.h>

#include "analysis/constants.h"
#include "analysis/holders.h"

/* Free heap can outgrow by far the leak that pins it, so it is no measure for that leak. */
static bool is_major(const struct report *report, const struct finding *finding)
{
	double whole_per_s = 0;

	array_for_each (struct finding, other, report->findings)
		if (other->gpu == finding->gpu && other->kind != KIND_FILE_CACHE &&
		    (other->kind != KIND_RETAINED || finding->kind == KIND_RETAINED))
			whole_per_s += other->bytes_per_s;
	return finding->bytes_per_s >= MAJOR_SHARE * whole_per_s ||
	       finding == report__culprit(report, finding->gpu);
}

static double rising_bytes_per_s(const struct attribution *attribution)
{
	double sum = 0;

	for (size_t i = 0; i < ACCOUNTS; i++)
		if (i != ACCOUNT_COPIED && i != ACCOUNT_FILE_CACHE)
			sum += attribution->named_bytes_per_s[i] +
			       attribution->missing_bytes_per_s[i];
	return sum;
}

static bool awaits_line(const struct report *report, const struct resource *resource)
{
	const struct finding *culprit = report__culprit(report, resource->gpu);

	return !culprit || (!culprit->stack && !culprit->held_by);
}

static bool is_unexplained(const struct resource *resource)
{
	return resource->is_growing &&
	       resource->unexplained_bytes_per_s > MAJOR_SHARE * resource->growth.bytes_per_s;
}

/* For memory that rises without a line so far, so that the holder is known when the line comes. */
static struct walk_request request_ahead(const struct report *report)
{
	struct walk_request request = {0};
	bool is_suspected = report->is_near_limit;
	double most_per_s = 0;

	array_for_each (struct resource, resource, report->resources) {
		if (awaits_line(report, resource)) {
			is_suspected |= resource->suspected_bytes_per_s > 0;
			request.is_growing |= is_unexplained(resource);
		}
	}
	if (report->is_near_limit || request.is_growing)
		request.pid = report->latest->pid;
	for (size_t i = 0; (is_suspected || request.pid) && i < report->latest->processes->len;
	     i++) {
		double per_s = rising_bytes_per_s(&report->attributions[i]);

		if (per_s > most_per_s) {
			most_per_s = per_s;
			request.pid = sample__process_at(report->latest, i)->pid;
		}
	}
	return request;
}

bool walk_requests__of(const struct report *report, struct walk_request requests[WALK_REQUESTS])
{
	size_t count = 0;

	array_for_each (struct finding, finding, report->findings)
		if (count < WALK_REQUESTS && !finding->held_by && holders__can_have(finding) &&
		    is_major(report, finding))
			requests[count++] = (struct walk_request){
				g_array_index(finding->parts, struct part, 0).pid, true,
				finding->id};
	if (!count)
		requests[0] = request_ahead(report);
	return requests[0].pid;
}

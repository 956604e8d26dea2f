#include "session/walk_requests.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/constants.h"
#include "analysis/holders.h"
#include "analysis/last_account.h"

/* Free heap can outgrow by far the leak that pins it, so it is no measure for that leak. */
static bool is_major(const struct report *report, const struct finding *finding)
{
	double whole_per_s = 0, held_per_s = 0;

	array_for_each (struct finding, other, report->findings) {
		if (other->gpu != finding->gpu || other->kind == KIND_FILE_CACHE)
			continue;
		if (other->kind != KIND_RETAINED || finding->kind == KIND_RETAINED)
			whole_per_s += other->bytes_per_s;
		held_per_s += other->held_by ? other->bytes_per_s : 0;
	}
	/* It also moves by itself, so beside a held leak it must be most of the growth. */
	if (finding->kind == KIND_RETAINED && held_per_s)
		return finding->bytes_per_s > 2 * held_per_s;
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

/* A spike can come at any time, so a job of some size always has an inventory that is fresh. */
static bool needs_inventory(const struct report *report, const struct process_sample *process,
                            const struct resource *resource)
{
	const GPtrArray *history = report->history;
	const struct sample *before = history->pdata[history->len - MIN(history->len, 3)];
	int64_t bytes = process_sample__used_bytes(process, resource->gpu),
		earlier_bytes = process_sample__used_bytes(
			sample__process(before, process->generation), resource->gpu);
	double least_bytes = NEAR_MISS_SHARE * (double)resource->used_bytes;

	/* A forked worker has its parent's objects, and a level that still moves would be out of
	 * date. */
	return (process == sample__root(report->latest) || process->rank >= 0) &&
	       (double)resource->peak.high.bytes >
	               MINOR_SHARE * (double)resource->peak.limit_bytes &&
	       resource->peak.limit_bytes && (double)llabs(bytes - earlier_bytes) < least_bytes &&
	       (double)(bytes - last_account__inventoried_bytes(history, process, resource->gpu)) >
	               least_bytes;
}

/* Returns a pid, or 0. */
static int process_to_inventory(const struct report *report, double foretold_from_s)
{
	const struct process_sample *stalest = NULL;

	array_for_each (struct jump, jump, report->latest->jumps) {
		const struct process_sample *process =
			sample__process_by_pid(report->latest, jump->pid);

		if (process && !jump->was_searched &&
		    jump->at_s > report->latest->at_s - SETTLED_S && jump->at_s <= foretold_from_s)
			return jump->pid;
	}
	array_for_each (struct process_sample, process, report->latest->processes)
		array_for_each (struct resource, resource, report->resources)
			if ((!stalest || process->walked_s < stalest->walked_s) &&
			    needs_inventory(report, process, resource))
				stalest = process;
	return stalest ? stalest->pid : 0;
}

/* It takes several walks of one process, so the choice among alike ones must not follow noise. */
static int pid_to_walk(const struct report *report, const struct finding *finding)
{
	const struct part *largest = &g_array_index(finding->parts, struct part, 0);
	uint32_t most_walks = 0;
	int pid = largest->pid;

	array_for_each (struct process_sample, process, report->latest->processes)
		array_for_each (struct part, part, finding->parts)
			if (part->pid == process->pid && process->walks > most_walks &&
			    ALIKE_RATES * part->bytes_per_s > largest->bytes_per_s) {
				most_walks = process->walks;
				pid = part->pid;
			}
	return pid;
}

bool walk_requests__of(const struct report *report, double foretold_from_s,
                       struct walk_request requests[WALK_REQUESTS])
{
	size_t count = 0;

	array_for_each (struct finding, finding, report->findings)
		if (count < WALK_REQUESTS && !finding->held_by && holders__can_have(finding) &&
		    is_major(report, finding))
			requests[count++] = (struct walk_request){pid_to_walk(report, finding),
			                                          true, finding->id, false};
	if (!count)
		requests[0] = request_ahead(report);
	count += !count && requests[0].pid;
	if (count < WALK_REQUESTS)
		requests[count] = (struct walk_request){
			.pid = process_to_inventory(report, foretold_from_s), .is_inventory = true};
	return requests[0].pid;
}

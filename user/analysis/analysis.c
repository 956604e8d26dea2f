#include "analysis/analysis.h"

#include <math.h>

#include "analysis/inquiry.h"
#include "base/units.h"
#include "model/history.h"

/* A job is steady after this long without a sign of growth, or after that long with a weak one. */
#define STEADY_S     18.0
#define LAST_DOUBT_S 27.0

static void clear_study(void *pointer)
{
	struct study *study = pointer;

	g_array_unref(study->shares);
	g_array_unref(study->suspects);
}

static GArray *begin_studies(const struct inquiry *inquiry)
{
	const GArray *processes = inquiry->report->latest->processes;
	GArray *studies = g_array_set_size(array_of(struct study), processes->len);

	g_array_set_clear_func(studies, clear_study);
	for (size_t i = 0; i < studies->len; i++) {
		struct study *study = &g_array_index(studies, struct study, i);

		study->process = &g_array_index(processes, struct process_sample, i);
		growth__find(inquiry->history, study->process->generation, inquiry->suspect_span_s,
		             &study->growth);
		study->suspects = blame__suspects(inquiry->history, study->process, &study->growth,
		                                  &inquiry->common);
		study->shares = array_of(struct share);
	}
	return studies;
}

/* A buffer that is filling adds its rate only until it is full. Returns 0 for never. */
static double seconds_to_fill(double room_bytes, double bytes_per_s, double filling_per_s,
                              double filling_bytes)
{
	double lasting_per_s = bytes_per_s - filling_per_s;

	if (bytes_per_s <= 0)
		return 0;
	if (filling_per_s * room_bytes / bytes_per_s <= filling_bytes)
		return fmax(room_bytes / bytes_per_s, 1);
	return lasting_per_s > SPARE_SHARE * bytes_per_s
	               ? (room_bytes - filling_bytes) / lasting_per_s
	               : 0;
}

static void balance(const struct report *report, struct resource *resource)
{
	const struct limit *tmpfs = &report->latest->tmpfs_limit;
	double explained_per_s = 0, filling_per_s = 0, filling_bytes = 0,
	       room_bytes = (double)resource->limit.room_bytes, tmpfs_s;
	bool takes_cache = false;

	array_for_each (struct finding, finding, report->findings) {
		if (finding->gpu != resource->gpu || finding->kind == KIND_FILE_CACHE)
			continue;
		explained_per_s += finding->bytes_per_s;
		filling_per_s += finding->kind == KIND_FILLING ? finding->bytes_per_s : 0;
		filling_bytes += finding->room_bytes;
		takes_cache |= finding->kind == KIND_LIVE && finding->space == SPACE_TENSOR;
	}
	resource->unexplained_bytes_per_s = resource->growth_bytes_per_s - explained_per_s;
	if (!resource->is_growing || !resource->limit.bytes)
		return;
	/* A small leak first fills holes in the heap or the cache, or is lost in the noise. */
	if (takes_cache && !resource->is_rising)
		room_bytes += (double)sample__gpu(report->latest, resource->gpu)->cached_bytes;
	resource->seconds_to_limit = seconds_to_fill(
		room_bytes, resource->is_rising ? resource->growth_bytes_per_s : explained_per_s,
		filling_per_s, filling_bytes);
	tmpfs_s = tmpfs->bytes
	                  ? seconds_to_fill((double)tmpfs->room_bytes, resource->tmpfs_bytes_per_s,
	                                    filling_per_s, filling_bytes)
	                  : 0;
	if (tmpfs_s && tmpfs_s < (resource->seconds_to_limit ?: INFINITY)) {
		resource->seconds_to_limit = tmpfs_s;
		resource->limit = *tmpfs;
	}
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return COMPARE(b->bytes_per_s, a->bytes_per_s) ?: COMPARE(a->id, b->id);
}

static void give_verdict(const struct inquiry *inquiry)
{
	struct report *report = inquiry->report;

	array_for_each (struct resource, resource, report->resources) {
		if (resource->is_growing) {
			report->verdict = VERDICT_GROWING;
			report->observed_s = fmax(report->observed_s, resource->span_s);
		}
	}
	if (report->verdict == VERDICT_GROWING) {
		wishes__explain(inquiry);
		return;
	}
	report->observed_s = inquiry->observed_s;
	if (inquiry->history->len < TREND_LEAST_POINTS && inquiry->observed_s >= STEADY_S)
		report->waiting_for = g_strdup_printf("waiting for more samples: a trend needs %d",
		                                      TREND_LEAST_POINTS);
	else if (inquiry->observed_s >= (inquiry->is_suspect ? LAST_DOUBT_S : STEADY_S))
		report->verdict = VERDICT_STEADY;
	else if (inquiry->is_suspect)
		report->waiting_for = g_strdup("memory has been rising; watching whether it levels "
		                               "off or comes back down");
	else
		report->waiting_for = g_strdup_printf("waiting for more samples: growth shows "
		                                      "after %.0f s, and steady needs %.0f s",
		                                      TREND_LEAST_SPAN_S, STEADY_S);
}

struct report *analysis__run(const GPtrArray *history)
{
	const struct sample *first = history->pdata[0], *latest = history__latest(history);
	struct inquiry inquiry = {.history = history,
	                          .report = report__new(latest),
	                          .observed_s = latest->at_s - first->at_s};

	ending__set_pace(&inquiry);
	growth__find(history, 0, inquiry.suspect_span_s, &inquiry.common);
	inquiry.studies = begin_studies(&inquiry);
	host__examine(&inquiry);
	gpu__examine(&inquiry);
	g_array_sort(inquiry.report->findings, compare_findings);
	array_for_each (struct resource, resource, inquiry.report->resources)
		balance(inquiry.report, resource);
	give_verdict(&inquiry);
	ending__explain(&inquiry);
	notes__add(&inquiry);
	g_array_unref(inquiry.studies);
	return inquiry.report;
}

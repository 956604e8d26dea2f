/* Explains the growth of each GPU's memory: tensors, PyTorch's cache, and CUDA's own calls. */
#include <math.h>

#include "analysis/findings.h"
#include "analysis/inquiry.h"

/* A loss that is kept takes 512 bytes a step. The totals have no noise that could pass for it. */
#define LEAST_BYTES_PER_S 100
/* The driver's count moves by whole segments, so by itself it needs more evidence. */
#define LEAST_USED_BYTES (8 * MIB)

struct gpu {
	struct inquiry *inquiry;
	const struct gpu_sample *now;
	struct trend trend;
	struct resource resource;
	struct findings *findings;
	double found_per_s, largest_per_s;
};

static void note_rise(struct gpu *gpu, const struct trend *trend, double bytes_per_s)
{
	gpu->inquiry->is_suspect = true;
	gpu->found_per_s += bytes_per_s;
	if (trend->levels_off)
		gpu->inquiry->levelling_bytes += trend->remaining_bytes;
	if (trend->span_s < gpu->inquiry->sure_span_s || trend->levels_off ||
	    bytes_per_s <= gpu->largest_per_s)
		return;
	gpu->largest_per_s = bytes_per_s;
	gpu->resource.is_growing = true;
	gpu->resource.span_s = trend->span_s;
}

/* Returns the part of the rate that found no stack. */
static double add_live(struct gpu *gpu, struct study *study, uint32_t account,
                       const struct rise *rise, double bytes_per_s)
{
	g_autoptr(GArray) shares = array_of(struct share);

	study->missing_bytes_per_s[account] =
		blame__account(study->suspects, account, rise, bytes_per_s, shares);
	array_for_each (struct share, share, shares)
		findings__add(gpu->findings, KIND_LIVE, share);
	return study->missing_bytes_per_s[account];
}

static double add_total(struct gpu *gpu, struct study *study, uint32_t account)
{
	const struct rise *rise = &study->growth.accounts[account];

	if (rise->trend.bytes_per_s < LEAST_BYTES_PER_S)
		return 0;
	note_rise(gpu, &rise->trend, rise->trend.bytes_per_s);
	add_live(gpu, study, account, rise, rise->trend.bytes_per_s);
	return rise->trend.bytes_per_s;
}

/* It is shown with the line for which most of the new segments were taken. */
static double add_retained(struct gpu *gpu, const struct study *study)
{
	const struct rise *gap = &study->growth.accounts[ACCOUNT_GAP + gpu->now->index];
	uint32_t segments = ACCOUNT_RESERVED + gpu->now->index;
	double bytes_per_s = fmin(gap->trend.bytes_per_s,
	                          study->growth.accounts[segments].trend.bytes_per_s),
	       most_per_s = 0;
	struct share share;

	if (bytes_per_s <= 0)
		return 0;
	share = blame__nobody(study->process, segments, gap, bytes_per_s);
	array_for_each (struct suspect, suspect, study->suspects) {
		if (suspect->usage->account == segments && suspect->seen_bytes_per_s > most_per_s) {
			most_per_s = suspect->seen_bytes_per_s;
			share.usage = suspect->usage;
		}
	}
	note_rise(gpu, &gap->trend, bytes_per_s);
	findings__add(gpu->findings, KIND_RETAINED, &share);
	return bytes_per_s;
}

/* Blocks that replace those from before the attach would look like growth. */
static bool is_turning_over(const struct gpu *gpu, const struct study *study)
{
	g_autoptr(GArray) frees = growth__series(gpu->inquiry->history, study->process->generation,
	                                         ACCOUNT_UNKNOWN_FREES);
	double span_s = study->growth.accounts[ACCOUNT_CUDA + gpu->now->index].trend.span_s;

	return !(gpu->trend.is_rising && gpu->now->is_independent) &&
	       trend__slope((struct point *)frees->data, frees->len, span_s) > 0;
}

static void examine_process(struct gpu *gpu, struct study *study)
{
	int index = gpu->now->index;
	const struct rise *used = &study->growth.accounts[ACCOUNT_GPU_USED + index];
	bool has_gauge = study->growth.accounts[ACCOUNT_RESERVED + index].trend.is_rising;
	double found = add_total(gpu, study, ACCOUNT_TENSORS + index) + add_retained(gpu, study),
	       left;

	if (!is_turning_over(gpu, study))
		found += add_total(gpu, study, ACCOUNT_CUDA + index);
	/* The probes did not stay on, or PyTorch is too old to report its totals. */
	left = used->trend.bytes_per_s - found;
	if (!found && !has_gauge && left > 0 && gpu->trend.is_rising)
		add_live(gpu, study, ACCOUNT_CUDA + index, used,
		         add_live(gpu, study, ACCOUNT_TENSORS + index, used, left));
	if (found > 0 || left > 0)
		wishes__add(study, index, fmax(found, used->trend.bytes_per_s),
		            gpu->inquiry->report);
}

static void examine(struct inquiry *inquiry, const struct gpu_sample *now)
{
	g_autoptr(GArray) series = array_of(struct point);
	struct gpu gpu = {
		.inquiry = inquiry,
		.now = now,
		.resource = {.gpu = now->index,
	                     .used_bytes = now->used_bytes,
	                     .limit = now->limit,
	                     .span_s = DEFAULT_SPAN_S},
		.findings = findings__new(now->index),
	};
	struct resource *resource = &gpu.resource;

	ptr_array_for_each (const struct sample, sample, inquiry->history) {
		const struct gpu_sample *then = sample__gpu(sample, now->index);

		if (then)
			g_array_append_vals(
				series, &(struct point){sample->at_s, (double)then->used_bytes}, 1);
	}
	gpu.trend = trend__find((struct point *)series->data, series->len, LEAST_USED_BYTES);
	if (gpu.trend.span_s < inquiry->suspect_span_s)
		gpu.trend = (struct trend){0};
	array_for_each (struct study, study, inquiry->studies)
		examine_process(&gpu, study);

	inquiry->is_suspect |= gpu.trend.is_rising;
	g_snprintf(resource->name, sizeof(resource->name), "gpu:%d", now->index);
	resource->is_rising = gpu.trend.is_rising;
	resource->is_growing |= gpu.trend.span_s >= inquiry->long_span_s && !gpu.trend.levels_off &&
	                        now->is_independent;
	resource->span_s = fmin(gpu.trend.is_rising ? gpu.trend.span_s : resource->span_s,
	                        inquiry->observed_s);
	resource->growth_bytes_per_s =
		trend__slope((struct point *)series->data, series->len, resource->span_s);
	findings__finish(gpu.findings,
	                 resource->is_growing ? FINDING_SHARE * gpu.found_per_s : INFINITY,
	                 inquiry->report);
	g_array_append_val(inquiry->report->resources, *resource);
}

void gpu__examine(struct inquiry *inquiry)
{
	array_for_each (struct gpu_sample, gpu, inquiry->report->latest->gpus)
		examine(inquiry, gpu);
}

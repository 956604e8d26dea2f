/* Explains the growth of host memory, kind by kind, each taking what the ones before have left. */
#include <math.h>

#include "analysis/findings.h"
#include "analysis/live.h"

/* Resident memory creeps for a while in healthy jobs too, so by itself it needs more evidence. */
#define LEAST_HOST_BYTES (8 * MIB)
#define PEAKS_SPAN_S     60.0
/* A few censuses find a cycle halfway up, on average. */
#define UNSEEN_SWING 2.0
/* The rates are estimates, and closer than this they are a tie. */
#define CLEAR_LEAD 1.25

struct host {
	struct inquiry *inquiry;
	struct trend trend;
	double bytes_per_s; /* the ledger's slope, whether or not it is a rise */
	struct resource resource;
	struct findings *findings;
	double common_per_s; /* of what the processes have in common */
	double retained_per_s;
	double largest_per_s; /* of the growth that is sure */
	double spare_per_s;   /* of the ledger's growth, what has no finding yet */
};

static double add_shares(struct host *host, enum kind kind, const GArray *shares)
{
	double bytes_per_s = 0;

	array_for_each (struct share, share, shares) {
		findings__add(host->findings,
		              share->account == ACCOUNT_FILLING_SHARED ? KIND_FILLING : kind,
		              share);
		bytes_per_s += share->bytes_per_s;
	}
	host->spare_per_s -= bytes_per_s;
	return bytes_per_s;
}

/*
 * Shares out a rise that the processes have in common, among the suspects of some accounts in all
 * of them. With is_own, the rise is the job's even if no stack is found. Returns what was added.
 */
static double add_common(struct host *host, enum kind kind, const uint32_t *accounts,
                         double bytes_per_s, bool is_own)
{
	const struct rise *rise = &host->inquiry->common.accounts[accounts[0]];
	g_autoptr(GArray) shares = array_of(struct share);
	g_autoptr(GPtrArray) suspects = g_ptr_array_new();
	double missing;

	if (!rise->trend.is_rising || bytes_per_s <= 0)
		return 0;
	array_for_each (struct study, study, host->inquiry->studies)
		for (const uint32_t *account = accounts; *account; account++)
			blame__choose(study->suspects, *account, suspects);
	missing = blame__share_out(suspects, rise, bytes_per_s, shares);
	array_for_each (struct study, study, host->inquiry->studies)
		for (const uint32_t *account = accounts; *account; account++)
			study->missing_bytes_per_s[*account] += missing;
	if (is_own && missing > MAJOR_SHARE * bytes_per_s) {
		struct share rest = blame__nobody(sample__root(host->inquiry->report->latest),
		                                  accounts[0], rise, missing);

		g_array_append_val(shares, rest);
	}
	return add_shares(host, kind, shares);
}

/*
 * Free chunks are resident only as far as the ledger has growth left over for them. Large
 * temporaries make them noisy, so they outrank what is sure only by a clear lead, and by more than
 * their noise. If the noise or an uneven pace hides their rise, the heap's drift stands in.
 */
static double add_retained(struct host *host, const struct study *study)
{
	const struct rise *free = &study->growth.free;
	double heaviest_per_s = 0, modest_per_s = 0.9 * host->largest_per_s - host->retained_per_s,
	       tie_per_s = CLEAR_LEAD * host->largest_per_s - host->retained_per_s, bytes_per_s;
	struct share retained;

	if (free->trend.is_rising && host->trend.is_rising) {
		double noise_per_s = free->trend.noise_bytes / free->trend.span_s;

		tie_per_s = fmax(tie_per_s, fmin(modest_per_s + 2 * noise_per_s, 3 * modest_per_s));
		bytes_per_s = free->trend.bytes_per_s;
		if (bytes_per_s < tie_per_s)
			bytes_per_s = fmin(bytes_per_s, modest_per_s);
	} else {
		free = &study->growth.heap;
		bytes_per_s = free->trend.bytes_per_s - study->chunk_bytes_per_s;
		if (!study->growth.is_drift_sure || bytes_per_s < tie_per_s)
			bytes_per_s = fmin(bytes_per_s, modest_per_s);
		if (bytes_per_s * free->trend.span_s < LEAST_HOST_BYTES)
			return 0;
		/* One step is worth a finding only while it is much of the total's rate. */
		if (study->growth.has_drift_ended &&
		    fmin(bytes_per_s, host->spare_per_s) < MAJOR_SHARE * host->bytes_per_s)
			return 0;
	}
	if (host->spare_per_s <= 0.1 * host->bytes_per_s)
		return 0;
	retained = blame__nobody(study->process, MAPPED_CLASS + 1, free,
	                         fmin(bytes_per_s, host->spare_per_s));
	/* It is the number of blocks that pins a heap, and not their size. */
	array_for_each (struct share, share, study->shares) {
		double blocks_per_s =
			account_is_chunks(share->account)
				? share->bytes_per_s / (double)size_class_min_bytes(share->account)
				: 0;

		if (blocks_per_s > heaviest_per_s) {
			heaviest_per_s = blocks_per_s;
			retained.usage = share->usage;
		}
	}
	findings__add(host->findings, KIND_RETAINED, &retained);
	host->spare_per_s -= retained.bytes_per_s;
	host->retained_per_s += retained.bytes_per_s;
	return retained.bytes_per_s;
}

static double seen_per_s(const struct study *study, uint32_t account)
{
	double bytes_per_s = 0;

	array_for_each (struct suspect, suspect, study->suspects)
		bytes_per_s += suspect->usage->account == account ? suspect->seen_bytes_per_s : 0;
	return bytes_per_s;
}

/* Gives some of what a process has left over to the stacks of one account. Returns that part. */
static double add_uncounted(struct host *host, const struct study *study, enum kind kind,
                            uint32_t account, double bytes_per_s)
{
	g_autoptr(GArray) shares = array_of(struct share);

	blame__account(study->suspects, account, &study->growth.accounts[ACCOUNT_ANONYMOUS],
	               bytes_per_s, shares);
	return add_shares(host, kind, shares);
}

/* Growth that no census sees: another allocator's blocks, and pages that are touched. */
static void add_remainder(struct host *host, struct study *study, double counted_per_s)
{
	double own_per_s = study->growth.accounts[ACCOUNT_ANONYMOUS].trend.bytes_per_s;
	double left = fmin(own_per_s - counted_per_s, host->spare_per_s),
	       least = SPARE_SHARE * host->trend.bytes_per_s;
	double filling = seen_per_s(study, ACCOUNT_FILLING),
	       touched = seen_per_s(study, ACCOUNT_TOUCHED), found;

	if (left < least / host->inquiry->studies->len || left < SPARE_SHARE * own_per_s)
		return;
	/* Its faults come from whichever block happens to be next, so they count only by default.
	 */
	found = add_uncounted(host, study, KIND_LIVE, ACCOUNT_FOREIGN, left);
	if (found < 0.1 * left) {
		/* The pages of a mapping that has a stack are touched too. */
		array_for_each (struct share, share, study->shares)
			touched = fmax(
				touched - (share->account == MAPPED_CLASS ? share->bytes_per_s : 0),
				0);
		if (filling + touched > 0)
			found += add_uncounted(host, study, KIND_FILLING, ACCOUNT_FILLING,
			                       left * filling / (filling + touched)) +
			         add_uncounted(host, study, KIND_LIVE, ACCOUNT_TOUCHED,
			                       left * touched / (filling + touched));
	}
	if (left - found < SPARE_SHARE * own_per_s)
		return;
	study->missing_bytes_per_s[ACCOUNT_FILLING] = study->missing_bytes_per_s[ACCOUNT_TOUCHED] =
		left - found;
	if (study->process->has_foreign_allocator)
		study->missing_bytes_per_s[ACCOUNT_FOREIGN] = left - found;
}

static void note_growth(struct host *host, bool is_growing, double bytes_per_s, double span_s)
{
	if (!is_growing || bytes_per_s <= host->largest_per_s)
		return;
	host->largest_per_s = bytes_per_s;
	host->resource.is_growing = true;
	host->resource.span_s = span_s;
}

/* Copies slow down as the pages run out, and may fill the machine long before. */
static void add_copied(struct host *host)
{
	static const uint32_t copies[] = {ACCOUNT_COPIED, 0};
	const struct trend *trend = &host->inquiry->common.accounts[ACCOUNT_COPIED].trend;
	bool is_nearly_over = trend->levels_off && trend->remaining_bytes < LEAST_HOST_BYTES;
	double found_per_s;

	if (trend->bytes_per_s * trend->span_s < LEAST_HOST_BYTES / 2)
		return;
	host->inquiry->is_suspect = true;
	host->common_per_s += trend->bytes_per_s;
	/*
	 * A shared page that a process gives back is borrowed no more either, and is no growth. So
	 * copies count as far as the ledger grows, but its noise must not make them vanish.
	 */
	found_per_s = add_common(
		host, KIND_COPIED, copies,
		CLAMP(host->spare_per_s, SPARE_SHARE * trend->bytes_per_s, trend->bytes_per_s),
		host->bytes_per_s > 0);
	note_growth(host,
	            trend->span_s >= host->inquiry->long_span_s &&
	                    trend->bytes_per_s * trend->span_s >= LEAST_HOST_BYTES &&
	                    !is_nearly_over,
	            found_per_s, trend->span_s);
}

/* The kinds that have no total but the ledger's. */
static void add_resident_kinds(struct host *host)
{
	array_for_each (struct study, study, host->inquiry->studies) {
		double retained_per_s = add_retained(host, study);

		if (host->trend.is_rising)
			add_remainder(host, study, study->live_bytes_per_s + retained_per_s);
	}
}

static void add_file_cache(const struct inquiry *inquiry)
{
	struct findings *findings = findings__new(-1);
	array_for_each (struct study, study, inquiry->studies) {
		const struct rise *rise = &study->growth.accounts[ACCOUNT_FILE_CACHE];
		struct share share;

		if (rise->trend.span_s < TREND_LEAST_SPAN_S)
			continue;
		share = blame__nobody(study->process, ACCOUNT_FILE_CACHE, rise,
		                      rise->trend.bytes_per_s);
		findings__add(findings, KIND_FILE_CACHE, &share);
	}
	findings__finish(findings, 0, inquiry->report);
}

static bool is_sure(const struct host *host, const struct trend *trend)
{
	return trend->span_s >= host->inquiry->sure_span_s && !trend->levels_off;
}

/* Files that the job has closed are in no process's count, so those that it was seen to write are
 * added. */
static double add_tmpfs(struct host *host)
{
	struct resource *resource = &host->resource;
	static const uint32_t held[] = {ACCOUNT_SHARED, ACCOUNT_FILLING_SHARED, ACCOUNT_WRITTEN, 0},
			      closed[] = {ACCOUNT_WRITTEN, 0};
	const struct rise *shared = &host->inquiry->common.accounts[ACCOUNT_SHARED];
	const struct rise *written = &host->inquiry->common.accounts[ACCOUNT_WRITTEN];
	double held_per_s = add_common(host, KIND_SHARED, held, shared->trend.bytes_per_s, true);
	double closed_per_s =
		add_common(host, KIND_SHARED, closed, written->trend.bytes_per_s, false);

	host->spare_per_s += closed_per_s;
	host->inquiry->is_suspect |= held_per_s > 0 || closed_per_s > 0;
	host->common_per_s += shared->trend.bytes_per_s + closed_per_s;
	note_growth(host, is_sure(host, &shared->trend), held_per_s, shared->trend.span_s);
	note_growth(host, is_sure(host, &written->trend), closed_per_s, written->trend.span_s);
	if (closed_per_s > 0)
		resource->used_bytes += (int64_t)(written->gained_bytes * closed_per_s /
		                                  written->trend.bytes_per_s);
	resource->tmpfs_bytes_per_s = held_per_s + closed_per_s > 0
	                                      ? fmax(held_per_s, 0) + written->trend.bytes_per_s
	                                      : 0;
	return closed_per_s;
}

static void add_wishes(const struct host *host, double live_per_s)
{
	double whole_per_s =
		fmax(fmax(live_per_s, host->trend.bytes_per_s), fmax(host->common_per_s, KIB));

	array_for_each (struct study, study, host->inquiry->studies)
		if (study->is_suspect || host->trend.is_rising || host->common_per_s > 0 ||
		    study->growth.accounts[MAPPED_CLASS].trend.bytes_per_s > 64 * KIB)
			wishes__add(study, -1, whole_per_s, host->inquiry->report);
		else if (study->missing_bytes_per_s[ACCOUNT_WRITTEN] > 0)
			wishes__add_one(study, ACCOUNT_WRITTEN, false, host->inquiry->report);
	/* Near the limit there may be no time to wait for a trend. */
	array_for_each (struct study, study, host->inquiry->studies)
		for (size_t i = 0; i < SIZE_CLASSES && host->inquiry->report->is_near_limit; i++)
			if (study->growth.is_moving[i] && !seen_per_s(study, i))
				wishes__add_one(study, i, true, host->inquiry->report);
}

/* A job that has rested has a longer ledger than census, and need not wait for both. */
static bool is_census_young(const struct inquiry *inquiry, const struct study *study)
{
	return study->growth.observed_s < 1.5 * inquiry->sure_span_s;
}

/* Returns the rate of the live growth that is at least suspected. */
static double add_live(struct host *host)
{
	struct inquiry *inquiry = host->inquiry;
	bool total_grows =
		host->trend.span_s >= host->inquiry->long_span_s && !host->trend.levels_off;
	double live_per_s = 0, levelling_per_s = 0;

	array_for_each (struct study, study, inquiry->studies) {
		live__study(inquiry, total_grows, study);
		inquiry->is_suspect |= study->is_suspect;
		inquiry->levelling_bytes += study->levelling_bytes;
		levelling_per_s += study->levelling_bytes ? study->live_bytes_per_s : 0;
		live_per_s += study->is_suspect ? study->live_bytes_per_s : 0;
		note_growth(host, study->is_growing, study->live_bytes_per_s, study->live_span_s);
		host->spare_per_s -= study->live_bytes_per_s;
		if (study->is_growing ||
		    (total_grows && study->is_suspect && is_census_young(inquiry, study)))
			array_for_each (struct share, share, study->shares)
				findings__add(host->findings, KIND_LIVE, share);
	}
	host->resource.is_growing |= total_grows && levelling_per_s < host->trend.bytes_per_s / 2;
	return live_per_s;
}

/* A heap keeps the size of its highest peak, and the peaks of a cycle vary with the job's pace. */
static bool may_be_higher_peaks(const struct host *host)
{
	double swing_bytes = 0;

	array_for_each (struct study, study, host->inquiry->studies)
		swing_bytes += study->growth.swing_bytes;
	return host->trend.span_s < PEAKS_SPAN_S && !host->inquiry->report->is_near_limit &&
	       !host->inquiry->report->death &&
	       host->trend.bytes_per_s * host->trend.span_s < UNSEEN_SWING * swing_bytes;
}

/* Where a sample has the mean since the last one, that stands in for its single reading. */
static double mean_slope(const struct host *host, double span_s)
{
	const GPtrArray *history = host->inquiry->history;
	g_autoptr(GArray) series = growth__host_series(history);
	struct point *points = (struct point *)series->data;

	for (size_t i = 0; i < history->len; i++) {
		const struct sample *sample = history->pdata[i];
		const struct reading *mean = readings__find(sample->readings, ACCOUNT_ANONYMOUS);

		if (mean)
			points[i].bytes = (double)mean->amount;
	}
	if (host->trend.is_sharp)
		return trend__slope(points, series->len, span_s);
	return trend__noisy_slope(points, series->len, span_s);
}

void host__examine(struct inquiry *inquiry)
{
	const struct sample *latest = inquiry->report->latest;
	const GPtrArray *history = inquiry->history;
	g_autoptr(GArray) series = growth__host_series(history);
	const struct point *points = (struct point *)series->data;
	struct host host = {
		.inquiry = inquiry,
		.resource = {.gpu = -1,
	                     .name = "host",
	                     .used_bytes = latest->host_bytes,
	                     .limit = latest->limit,
	                     .span_s = DEFAULT_SPAN_S},
		.findings = findings__new(-1),
	};
	struct resource *resource = &host.resource;
	double live_per_s, closed_per_s, spare_per_s;

	host.trend = growth__trend(points, history->len, LEAST_HOST_BYTES, inquiry->suspect_span_s);
	host.spare_per_s = host.bytes_per_s =
		host.trend.is_rising ? host.trend.bytes_per_s : mean_slope(&host, DEFAULT_SPAN_S);
	inquiry->is_suspect |= host.trend.is_rising;

	live_per_s = add_live(&host);
	closed_per_s = add_tmpfs(&host);
	spare_per_s = host.spare_per_s;
	add_copied(&host);
	add_resident_kinds(&host);
	/* Only the ledger says so, and nothing has been found but the room that a peak leaves. */
	if (!host.largest_per_s && spare_per_s - host.spare_per_s < host.retained_per_s + 1 &&
	    may_be_higher_peaks(&host))
		resource->is_growing = false;

	if (host.trend.levels_off)
		inquiry->levelling_bytes =
			fmax(inquiry->levelling_bytes, host.trend.remaining_bytes);
	resource->is_rising = host.trend.is_rising || closed_per_s > 0;
	resource->is_stirring = !resource->is_growing &&
	                        trend__find(points, history->len, LEAST_HOST_BYTES / 4).is_rising;
	inquiry->is_suspect |=
		resource->is_stirring && inquiry->studies->len &&
		is_census_young(inquiry, &g_array_index(inquiry->studies, struct study, 0));
	resource->span_s = fmin(host.trend.is_rising ? host.trend.span_s : resource->span_s,
	                        inquiry->observed_s);
	resource->growth_bytes_per_s = mean_slope(&host, resource->span_s) + closed_per_s;
	findings__finish(host.findings,
	                 resource->is_growing ? FINDING_SHARE * fmax(live_per_s, host.largest_per_s)
	                                      : INFINITY,
	                 inquiry->report);
	add_wishes(&host, live_per_s);
	add_file_cache(inquiry);
	g_array_append_val(inquiry->report->resources, *resource);
}

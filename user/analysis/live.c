#include "analysis/live.h"

#include <math.h>

#include "model/history.h"

/* Live blocks count as growth from here on. Interpreters' own caches stay well below it. */
#define LEAST_LIVE_BYTES       (128 * KIB)
#define LEAST_LIVE_BYTES_PER_S KIB
/* Healthy jobs keep a number or two for each step, and their garbage waits for a collection. */
#define LEAST_PYTHON_BYTES (4 * MIB)
/* Memory that only moves from one size to another is not growth. */
#define LEAST_NET_SHARE 0.3
/* So few more blocks may be transients that were caught in the act, unless a window saw them stay.
 */
#define FEW_BLOCKS        8
#define BLOCKS_PER_THREAD 4
/* Workers that live for an epoch grow and die. By itself, a young one's growth is not the job's. */
#define ESTABLISHED_S 120.0

/* The accounts whose total is not memory, but address space or a count. */
static const uint32_t weighed[] = {MAPPED_CLASS, ACCOUNT_THREADS, ACCOUNT_CHILDREN, ACCOUNT_PINNED};

struct totals {
	bool is_strict;
	double least_span_s;
	double bytes_per_s, bytes, largest_per_s, span_s;
	double levelling_per_s, remaining_bytes;
};

static void add_rise(struct totals *totals, const struct trend *trend, double bytes_per_s)
{
	if (!trend->is_rising || trend->span_s < totals->least_span_s)
		return;
	if (trend->levels_off) {
		totals->levelling_per_s += bytes_per_s;
		totals->remaining_bytes +=
			trend->remaining_bytes * bytes_per_s / trend->bytes_per_s;
	}
	if (trend->levels_off && totals->is_strict)
		return;
	totals->bytes_per_s += bytes_per_s;
	totals->bytes += bytes_per_s * trend->span_s;
	if (bytes_per_s > totals->largest_per_s) {
		totals->largest_per_s = bytes_per_s;
		totals->span_s = trend->span_s;
	}
}

static struct totals live_totals(const struct study *study, double least_span_s, bool host_grows)
{
	bool is_strict = least_span_s > 0;
	const struct growth *growth = &study->growth;
	const struct trend *python = &growth->accounts[ACCOUNT_PYTHON].trend;
	struct totals totals = {.is_strict = is_strict, .least_span_s = least_span_s};
	bool is_lenient = !is_strict || host_grows;

	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++) {
		const struct trend *trend = &growth->accounts[i].trend;
		bool is_few = trend->bytes_per_s * trend->span_s <
		              FEW_BLOCKS * (double)size_class_min_bytes(i);
		/* It may be a few teeth of a cycle that is speeding up. */
		bool is_ragged = !trend->is_sharp && trend->span_s < 2 * least_span_s;
		bool needs_window = (is_few || is_ragged) && !is_lenient;

		add_rise(&totals, trend,
		         trend->bytes_per_s - (needs_window ? study->missing_bytes_per_s[i] : 0));
	}
	for (int band = 0; band < BANDS; band++) {
		const struct trend *trend = &growth->rests[band].trend;

		if (is_lenient || band < BANDS - 1 || trend->is_sharp)
			add_rise(&totals, trend, trend->bytes_per_s);
	}
	if (host_grows ||
	    python->bytes_per_s * python->span_s >= (is_strict ? 1 : 0.5) * LEAST_PYTHON_BYTES)
		add_rise(&totals, python, python->bytes_per_s);
	array_for_each (struct share, share, study->shares)
		if (!account_is_chunks(share->account) && share->account != ACCOUNT_PYTHON)
			add_rise(&totals, &share->rise->trend, share->bytes_per_s);
	return totals;
}

static bool is_growth(const struct totals *totals, const struct growth *growth, double least_bytes)
{
	double net_share = 1 - growth->shrinking_bytes_per_s / fmax(totals->bytes_per_s, 1);

	/* The sizes of one cache do not all show their levelling at the same moment. */
	if (totals->is_strict && totals->levelling_per_s > 2 * totals->bytes_per_s)
		return false;
	return net_share >= LEAST_NET_SHARE && net_share * totals->bytes >= least_bytes &&
	       net_share * totals->bytes_per_s >= LEAST_LIVE_BYTES_PER_S;
}

/* What each new thread allocates for itself stays because the thread does. */
static void blame_thread_starts(const struct study *study)
{
	double threads_per_s =
		study->growth.accounts[ACCOUNT_THREADS].trend.bytes_per_s / NOMINAL_BYTES;
	const struct share *start = NULL;

	array_for_each (struct share, share, study->shares)
		if (share->account == ACCOUNT_THREADS &&
		    (!start || share->bytes_per_s > start->bytes_per_s))
			start = share;
	array_for_each (struct share, share, study->shares) {
		const struct stack_usage *own = share->usage;

		if (start && own && account_family(share->account) <= FAMILY_MAPPING &&
		    own->stack->clues & CLUE_SIDE_THREAD &&
		    share->bytes_per_s * (double)own->count <=
		            BLOCKS_PER_THREAD * threads_per_s * (double)own->resident_bytes)
			share->usage = start->usage;
	}
}

static void blame(struct study *study)
{
	const struct rise *python = &study->growth.accounts[ACCOUNT_PYTHON];
	double *missing = study->missing_bytes_per_s;

	blame__chunks(study->suspects, &study->growth, study->shares, missing);
	for (size_t i = 0; i < G_N_ELEMENTS(weighed); i++) {
		const struct rise *rise = &study->growth.accounts[weighed[i]];

		missing[weighed[i]] = blame__account(study->suspects, weighed[i], rise,
		                                     rise->trend.bytes_per_s, study->shares);
	}
	blame_thread_starts(study);
	/* No window is opened for these, and their unit is not bytes. */
	missing[ACCOUNT_THREADS] = missing[ACCOUNT_CHILDREN] = 0;
	missing[ACCOUNT_PYTHON] = blame__account(study->suspects, ACCOUNT_PYTHON, python,
	                                         python->trend.bytes_per_s, study->shares);
	if (missing[ACCOUNT_PYTHON] > MAJOR_SHARE * python->trend.bytes_per_s) {
		struct share rest = blame__nobody(study->process, ACCOUNT_PYTHON, python,
		                                  missing[ACCOUNT_PYTHON]);

		g_array_append_val(study->shares, rest);
	}
}

void live__study(const struct inquiry *inquiry, bool host_grows, struct study *study)
{
	const GPtrArray *history = inquiry->history;
	bool counts = host_grows || study->growth.observed_s >= ESTABLISHED_S ||
	              study->process->pid == history__latest(history)->pid ||
	              sample__process(history->pdata[0], study->process->generation);
	struct totals early, sure;

	blame(study);
	early = live_totals(study, 0, host_grows);
	sure = live_totals(study, inquiry->sure_span_s, host_grows);
	study->is_growing = counts && is_growth(&sure, &study->growth, LEAST_LIVE_BYTES);
	study->is_suspect = counts && is_growth(&early, &study->growth, 0.75 * LEAST_LIVE_BYTES);
	study->live_bytes_per_s = live_totals(study, 0, true).bytes_per_s;
	study->live_span_s = sure.span_s;
	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++)
		study->chunk_bytes_per_s += study->growth.accounts[i].trend.bytes_per_s;
	for (int band = 0; band < BANDS; band++)
		study->chunk_bytes_per_s += study->growth.rests[band].trend.bytes_per_s;
	study->levelling_bytes = study->is_suspect && early.levelling_per_s > early.bytes_per_s / 2
	                                 ? fmax(early.remaining_bytes, 1)
	                                 : 0;
}

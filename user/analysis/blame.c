#include "analysis/blame.h"

#include <math.h>

#include "model/history.h"

/* A stack is blamed for no more than this many times the rate at which it was seen to keep memory.
 */
#define MOST_STRETCH 3.0
/* If blocks that have not changed cover this much of the growth, those that have are left out. */
#define UNCHANGED_COVER 0.6
/* What is held for less may be transient. A mapping that is being replaced is often there twice. */
#define FLOOR_S        0.25
#define MAPPED_FLOOR_S 3.0

struct floor {
	double at_s, bytes;
	const struct stack_usage *usage; /* NULL if it held nothing */
};

/* The least that a stack held for a while, which ended age_s ago, or when the process was new. */
static struct floor floor_before(const GPtrArray *history, uint32_t generation,
                                 const struct stack_usage *like, double while_s, double age_s)
{
	double now = history__latest(history)->at_s;

	struct floor floor = {.at_s = INFINITY};

	for (size_t i = history->len; i--;) {
		const struct sample *sample = history->pdata[i];
		const struct process_sample *process = sample__process(sample, generation);
		const struct stack_usage *usage =
			process ? stack_usages__find(process->tracked, like) : NULL;
		double bytes = usage ? (double)usage->bytes : 0;

		if (!process)
			break;
		if (now - floor.at_s < age_s)
			floor = (struct floor){sample->at_s, bytes, usage};
		else if (bytes < floor.bytes)
			floor = (struct floor){floor.at_s, bytes, usage};
		if (floor.at_s - sample->at_s >= while_s)
			break;
	}
	return floor;
}

/* The rise that a holding may be part of. Some accounts have no total of their own. */
static const struct trend *trend_over(const struct stack_usage *usage, const struct growth *growth,
                                      const struct growth *common)
{
	const struct trend *own = &growth->accounts[usage->account].trend;

	if (usage->account == ACCOUNT_SHARED)
		return &common->accounts[ACCOUNT_SHARED].trend;
	if (usage->account == ACCOUNT_FOREIGN)
		return &growth->accounts[ACCOUNT_ANONYMOUS].trend;
	if (own->is_rising || !account_is_chunks(usage->account))
		return own;
	return &growth->rests[growth__band(usage->account)].trend;
}

/*
 * Only the later half of the span counts: just after the attach, a full cache seems to grow, since
 * the blocks that it drops were never seen.
 */
static void add_tracked(const GPtrArray *history, const struct process_sample *process,
                        const struct stack_usage *usage, double span_s, GArray *suspects)
{
	double while_s =
		usage->account == MAPPED_CLASS ? fmin(MAPPED_FLOOR_S, span_s / 4) : FLOOR_S;
	struct floor recent = floor_before(history, process->generation, usage, while_s, 0),
		     earlier =
			     floor_before(history, process->generation, usage, while_s, span_s / 2);
	double per_s;

	if (!recent.usage || recent.bytes <= earlier.bytes || recent.at_s <= earlier.at_s)
		return;
	per_s = (recent.bytes - earlier.bytes) / (recent.at_s - earlier.at_s);
	/* A request is smaller than its chunk, by much if it is tiny. */
	if (account_is_chunks(usage->account))
		per_s *= fmax((double)size_class_min_bytes(usage->account) * (double)usage->count /
		                      (double)usage->bytes,
		              1);
	/* A mapping that is newer than the floor may not be resident yet. */
	g_array_append_vals(suspects,
	                    &(struct suspect){process, recent.usage, per_s, per_s, 0, false}, 1);
}

GArray *blame__suspects(const GPtrArray *history, const struct process_sample *process,
                        const struct growth *growth, const struct growth *common)
{
	GArray *suspects = array_of(struct suspect);

	array_for_each (struct stack_usage, usage, process->tracked) {
		const struct trend *trend = trend_over(usage, growth, common);

		if (trend->is_rising)
			add_tracked(history, process, usage, trend->span_s, suspects);
	}
	array_for_each (struct stack_usage, usage, process->survivors) {
		struct suspect suspect = {
			process, usage, usage->seen_bytes_per_s, usage->unchanged_bytes_per_s,
			0,       true};

		g_array_append_val(suspects, suspect);
	}
	return suspects;
}

void blame__choose(const GArray *suspects, uint32_t account, GPtrArray *chosen)
{
	array_for_each (struct suspect, suspect, suspects)
		if (suspect->usage->account == account)
			g_ptr_array_add(chosen, suspect);
}

struct share blame__nobody(const struct process_sample *process, uint32_t account,
                           const struct rise *rise, double bytes_per_s)
{
	return (struct share){
		process, NULL,        account,
		rise,    bytes_per_s, rise->gained_bytes * bytes_per_s / rise->trend.bytes_per_s,
		true};
}

/* Mapped is not resident, and an allocator's own mappings are counted by the blocks in them. */
static double resident_share(const struct stack_usage *usage)
{
	if (usage->account == MAPPED_CLASS && usage->stack->clues & CLUE_POOL)
		return 0;
	return usage->bytes ? (double)usage->resident_bytes / (double)usage->bytes : 1;
}

double blame__share_out(const GPtrArray *suspects, const struct rise *rise, double bytes_per_s,
                        GArray *shares)
{
	double seen = 0, unchanged = 0, left = bytes_per_s;
	bool only_unchanged;

	ptr_array_for_each (struct suspect, suspect, suspects) {
		seen += suspect->seen_bytes_per_s;
		unchanged += suspect->unchanged_bytes_per_s;
	}
	only_unchanged = unchanged >= UNCHANGED_COVER * bytes_per_s;
	ptr_array_for_each (struct suspect, suspect, suspects) {
		const struct stack_usage *usage = suspect->usage;
		double weight =
			only_unchanged ? suspect->unchanged_bytes_per_s : suspect->seen_bytes_per_s;
		double part = fmin(bytes_per_s * weight / (only_unchanged ? unchanged : seen),
		                   MOST_STRETCH * weight - suspect->blamed_bytes_per_s);
		struct share share;

		/* A block whose stack was dropped keeps its part from the others. */
		if (!(part > 0) || !usage->stack->depth)
			continue;
		share = blame__nobody(suspect->process, usage->account, rise,
		                      part * resident_share(usage));
		share.usage = usage;
		share.is_estimated = suspect->is_estimated;
		suspect->blamed_bytes_per_s += part;
		left -= part;
		if (share.bytes_per_s > 0)
			g_array_append_val(shares, share);
	}
	return fmax(left, 0);
}

double blame__account(const GArray *suspects, uint32_t account, const struct rise *rise,
                      double bytes_per_s, GArray *shares)
{
	g_autoptr(GPtrArray) chosen = NULL;

	if (!rise->trend.is_rising || bytes_per_s <= 0)
		return 0;
	chosen = g_ptr_array_new();
	blame__choose(suspects, account, chosen);
	return blame__share_out(chosen, rise, bytes_per_s, shares);
}

/* The suspects whose stack keeps blocks of several sizes in the band. */
static GPtrArray *of_varying_size(const GArray *suspects, int band)
{
	g_autoptr(GHashTable) first_class = g_hash_table_new(NULL, NULL),
			      varying = g_hash_table_new(NULL, NULL);
	GPtrArray *chosen = g_ptr_array_new();

	array_for_each (struct suspect, suspect, suspects) {
		void *stack = (void *)suspect->usage->stack,
		     *size_class = GUINT_TO_POINTER(suspect->usage->account);
		void *first = g_hash_table_lookup(first_class, stack);

		if (growth__band(suspect->usage->account) != band)
			continue;
		if (!first)
			g_hash_table_insert(first_class, stack, size_class);
		else if (first != size_class)
			g_hash_table_add(varying, stack);
	}
	array_for_each (struct suspect, suspect, suspects)
		if (growth__band(suspect->usage->account) == band &&
		    g_hash_table_contains(varying, suspect->usage->stack))
			g_ptr_array_add(chosen, suspect);
	return chosen;
}

/* A window sees only some of the sizes that such stacks ask for, so they answer for the rest. */
static void blame_band(const GArray *suspects, int band, const struct growth *growth,
                       GArray *shares, double missing_bytes_per_s[ACCOUNTS])
{
	g_autoptr(GPtrArray) varying = of_varying_size(suspects, band);
	const struct rise *rest = &growth->rests[band];
	double rest_missing =
		rest->trend.is_rising
			? blame__share_out(varying, rest, rest->trend.bytes_per_s, shares)
			: 0;
	size_t others = 0;

	for (size_t i = 0; i < SIZE_CLASSES; i++)
		others += growth__band(i) == band && !growth->accounts[i].trend.is_rising;
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		double *missing = &missing_bytes_per_s[i];

		if (growth__band(i) != band)
			continue;
		if (!growth->accounts[i].trend.is_rising)
			*missing = rest_missing / (double)others;
		else if (*missing > 0 && rest->trend.is_rising)
			*missing =
				blame__share_out(varying, &growth->accounts[i], *missing, shares);
	}
}

void blame__chunks(const GArray *suspects, const struct growth *growth, GArray *shares,
                   double missing_bytes_per_s[ACCOUNTS])
{
	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++)
		missing_bytes_per_s[i] =
			blame__account(suspects, i, &growth->accounts[i],
		                       growth->accounts[i].trend.bytes_per_s, shares);
	for (int band = 0; band < BANDS; band++)
		blame_band(suspects, band, growth, shares, missing_bytes_per_s);
}

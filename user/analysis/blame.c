#include "analysis/blame.h"

#include <math.h>

/* A stack is blamed for no more than this many times the rate at which it was seen to keep memory.
 */
#define MOST_STRETCH 3.0
/* If blocks that have not changed cover this much of the growth, those that have are left out. */
#define UNCHANGED_COVER 0.6

struct suspect {
	const struct holding *holding;
	double seen_bytes_per_s, unchanged_bytes_per_s;
	double blamed_bytes_per_s;
	bool is_estimated;
};

static const struct process_sample *process_before(const GPtrArray *history, uint32_t generation,
                                                   double age_s, double *actual_age_s)
{
	double now = ((const struct sample *)history->pdata[history->len - 1])->at_s;
	const struct process_sample *found = NULL;

	*actual_age_s = 0;
	for (size_t i = history->len; i-- && *actual_age_s < age_s;) {
		const struct sample *sample = history->pdata[i];
		const struct process_sample *process = sample__process(sample, generation);

		if (!process)
			break;
		found = process;
		*actual_age_s = now - sample->at_s;
	}
	return found;
}

static double held_by(const struct process_sample *process, const struct holding *like)
{
	const struct holding *holding = process ? holdings__find(process->tracked, like) : NULL;

	return holding ? (double)holding->bytes : 0;
}

/*
 * Only the later half of the span counts: just after the attach, a full cache seems to grow, since
 * the blocks that it drops were never seen. What was not there a moment ago may be transient.
 */
static void add_tracked(const GPtrArray *history, const struct process_sample *process,
                        const struct growth *growth, GArray *suspects)
{
	double moment_s;
	const struct process_sample *previous =
		process_before(history, process->generation, 0.25, &moment_s);

	array_for_each (struct holding, holding, process->tracked) {
		const struct trend *trend = &growth->classes[holding->size_class].trend;
		const struct process_sample *earlier;
		double age_s, gained;

		if (!trend->is_rising)
			trend = &growth->rests[growth__band(holding->size_class)].trend;
		if (!trend->is_rising)
			continue;
		earlier = process_before(history, process->generation, trend->span_s / 2, &age_s);
		gained = fmin((double)holding->bytes, held_by(previous, holding)) -
		         held_by(earlier, holding);
		if (gained > 0 && age_s > 0) {
			/* A request is smaller than its chunk, by much if it is tiny. */
			double padding =
				fmax((double)size_class_min_bytes(holding->size_class) *
			                     (double)holding->count / (double)holding->bytes,
			             1);
			struct suspect suspect = {holding, padding * gained / age_s,
			                          padding * gained / age_s, 0, false};

			g_array_append_val(suspects, suspect);
		}
	}
}

static void add_survivors(const struct process_sample *process, GArray *suspects)
{
	array_for_each (struct holding, holding, process->survivors) {
		struct suspect suspect = {holding, holding->seen_bytes_per_s,
		                          holding->unchanged_bytes_per_s, 0, true};

		g_array_append_val(suspects, suspect);
	}
}

/* Returns the part of the rate that found no one. */
static double share_out(const GPtrArray *suspects, const struct rise *rise, double bytes_per_s,
                        struct blame *blame)
{
	double seen = 0, unchanged = 0, left = bytes_per_s;
	bool only_unchanged;

	ptr_array_for_each (struct suspect, suspect, suspects) {
		seen += suspect->seen_bytes_per_s;
		unchanged += suspect->unchanged_bytes_per_s;
	}
	only_unchanged = unchanged >= UNCHANGED_COVER * bytes_per_s;
	ptr_array_for_each (struct suspect, suspect, suspects) {
		const struct holding *holding = suspect->holding;
		double weight =
			only_unchanged ? suspect->unchanged_bytes_per_s : suspect->seen_bytes_per_s;
		double part = fmin(bytes_per_s * weight / (only_unchanged ? unchanged : seen),
		                   MOST_STRETCH * weight - suspect->blamed_bytes_per_s);
		/* Mapped is not resident. */
		double resident = holding->bytes
		                          ? (double)holding->resident_bytes / (double)holding->bytes
		                          : 1;
		struct share share = {holding, rise, part * resident,
		                      rise->gained_bytes * resident * part /
		                              rise->trend.bytes_per_s,
		                      suspect->is_estimated};

		/* A block whose stack was dropped keeps its part from the others, and is not
		 * explained. */
		if (!(part > 0) || !holding->stack->depth)
			continue;
		suspect->blamed_bytes_per_s += part;
		left -= part;
		if (share.bytes_per_s > 0)
			g_array_append_val(blame->shares, share);
	}
	return fmax(left, 0);
}

/* The suspects whose stack keeps blocks of several sizes in the band. */
static GPtrArray *of_varying_size(const GArray *suspects, int band)
{
	g_autoptr(GHashTable) first_class = g_hash_table_new(NULL, NULL),
			      varying = g_hash_table_new(NULL, NULL);
	GPtrArray *chosen = g_ptr_array_new();

	array_for_each (struct suspect, suspect, suspects) {
		void *stack = (void *)suspect->holding->stack,
		     *size_class = GUINT_TO_POINTER(suspect->holding->size_class);
		void *first = g_hash_table_lookup(first_class, stack);

		if (growth__band(suspect->holding->size_class) != band)
			continue;
		if (!first)
			g_hash_table_insert(first_class, stack, size_class);
		else if (first != size_class)
			g_hash_table_add(varying, stack);
	}
	array_for_each (struct suspect, suspect, suspects)
		if (growth__band(suspect->holding->size_class) == band &&
		    g_hash_table_contains(varying, suspect->holding->stack))
			g_ptr_array_add(chosen, suspect);
	return chosen;
}

/* A window sees only some of the sizes that such stacks ask for, so they answer for the others too.
 */
static void blame_band(const GArray *suspects, int band, const struct growth *growth,
                       struct blame *blame)
{
	g_autoptr(GPtrArray) varying = of_varying_size(suspects, band);
	const struct rise *rest = &growth->rests[band];
	double rest_missing = rest->trend.is_rising
	                              ? share_out(varying, rest, rest->trend.bytes_per_s, blame)
	                              : 0;
	size_t others = 0;

	for (size_t i = 0; i < SIZE_CLASSES; i++)
		others += growth__band(i) == band && !growth->classes[i].trend.is_rising;
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		double *missing = &blame->missing_bytes_per_s[i];

		if (growth__band(i) != band)
			continue;
		if (!growth->classes[i].trend.is_rising)
			*missing = rest_missing / (double)others;
		else if (*missing > 0 && rest->trend.is_rising)
			*missing = share_out(varying, &growth->classes[i], *missing, blame);
	}
}

void blame__assign(const GPtrArray *history, const struct process_sample *process,
                   const struct growth *growth, struct blame *blame)
{
	g_autoptr(GArray) suspects = array_of(struct suspect);

	*blame = (struct blame){.shares = array_of(struct share)};
	add_tracked(history, process, growth, suspects);
	add_survivors(process, suspects);
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		const struct rise *rise = &growth->classes[i];
		g_autoptr(GPtrArray) of_class = NULL;

		if (!rise->trend.is_rising)
			continue;
		of_class = g_ptr_array_new();
		array_for_each (struct suspect, suspect, suspects)
			if (suspect->holding->size_class == i)
				g_ptr_array_add(of_class, suspect);
		blame->missing_bytes_per_s[i] =
			share_out(of_class, rise, rise->trend.bytes_per_s, blame);
	}
	for (int band = 1; band < BANDS; band++)
		blame_band(suspects, band, growth, blame);
}

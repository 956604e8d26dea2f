#include "trace/survivors.h"

#include <stdlib.h>

/* Each costs a read of the target at every census. */
#define MOST_PER_CLASS 256
#define POOR_CATCH     (1.0 / 3)
#define STALE_S        300

/* The first words are often reference counts, which change in a block that stays. */
static uint64_t fingerprint_of(const struct process *process, const struct survivor *survivor)
{
	uint64_t words[8] = {0}, skipped = survivor->bytes >= 32 ? 16 : 0, hash = 0;

	process__read_some(process, survivor->address + skipped, words,
	                   MIN(survivor->bytes - skipped, sizeof(words)));
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		hash = hash_mix(hash, words[i]);
	return hash;
}

static int compare_addresses(const void *left, const void *right)
{
	/* Both struct survivor and struct roll_call start with the address. */
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void keep_if(GArray *survivors, bool (*keeps)(struct survivor *, const void *),
                    const void *context)
{
	size_t count = 0;

	array_for_each (struct survivor, survivor, survivors)
		if (keeps(survivor, context))
			g_array_index(survivors, struct survivor, count++) = *survivor;
	g_array_set_size(survivors, count);
}

static bool is_not_replaced(struct survivor *survivor, const void *replaced)
{
	return !((const bool *)replaced)[survivor->size_class];
}

void survivors__add_window(GArray *kept, GArray *found, const struct process *process,
                           double progress_s, double now)
{
	double old_per_s[SIZE_CLASSES] = {0};
	size_t counts[SIZE_CLASSES] = {0}, passed[SIZE_CLASSES] = {0};
	bool replaced[SIZE_CLASSES];

	array_for_each (struct survivor, survivor, kept)
		if (now - survivor->found_s < STALE_S && !survivor->has_changed)
			old_per_s[survivor->size_class] += survivor->weight_per_s;
	array_for_each (struct survivor, survivor, found)
		counts[survivor->size_class]++;
	for (size_t i = 0; i < SIZE_CLASSES; i++)
		replaced[i] =
			counts[i] && (double)counts[i] / progress_s >= POOR_CATCH * old_per_s[i];
	keep_if(kept, is_not_replaced, replaced);

	/* They come in the order of a hash table, so every so-many-th is a fair sample. */
	array_for_each (struct survivor, survivor, found) {
		size_t stride =
			(counts[survivor->size_class] + MOST_PER_CLASS - 1) / MOST_PER_CLASS;

		if (!replaced[survivor->size_class] || !stride ||
		    passed[survivor->size_class]++ % stride)
			continue;
		survivor->weight_per_s = (double)stride / progress_s;
		survivor->found_s = now;
		if (survivor->size_class != MAPPED_CLASS)
			survivor->fingerprint = fingerprint_of(process, survivor);
		g_array_append_val(kept, *survivor);
	}
	g_array_sort(kept, compare_addresses);
}

GArray *survivors__roll(const GArray *kept)
{
	GArray *roll = array_of(struct roll_call);

	array_for_each (struct survivor, survivor, kept) {
		struct roll_call call = {survivor->address, survivor->extent_bytes, false};

		if (survivor->size_class != MAPPED_CLASS)
			g_array_append_val(roll, call);
	}
	return roll;
}

struct check {
	const GArray *roll;
	const struct process *process;
	const struct maps *maps;
};

static bool is_still_there(struct survivor *survivor, const void *context)
{
	const struct check *check = context;
	const struct roll_call *call =
		check->roll->len ? bsearch(survivor, check->roll->data, check->roll->len,
	                                   sizeof(*call), compare_addresses)
				 : NULL;

	if (call && call->gone && call->chunk_bytes == survivor->extent_bytes)
		return false;
	if (!maps__find(check->maps, survivor->address))
		return false;
	if (survivor->size_class != MAPPED_CLASS && !survivor->has_changed)
		survivor->has_changed =
			fingerprint_of(check->process, survivor) != survivor->fingerprint;
	return true;
}

void survivors__check(GArray *kept, const GArray *roll, const struct process *process,
                      const struct maps *maps)
{
	keep_if(kept, is_still_there, &(struct check){roll, process, maps});
}

void survivors__to_holdings(const GArray *kept, const struct process *process, GArray *holdings)
{
	array_for_each (struct survivor, survivor, kept) {
		bool is_mapping = survivor->size_class == MAPPED_CLASS;
		double bytes_per_s = survivor->weight_per_s * (double)survivor->extent_bytes;
		struct holding holding = {
			.stack = survivor->stack,
			.size_class = survivor->size_class,
			.bytes = (int64_t)survivor->bytes,
			.count = 1,
			.resident_bytes = (int64_t)(is_mapping ? maps__resident_bytes(
									 process, survivor->address,
									 survivor->extent_bytes)
		                                               : survivor->bytes),
			.seen_bytes_per_s = bytes_per_s,
			.unchanged_bytes_per_s = survivor->has_changed ? 0 : bytes_per_s,
		};

		g_array_append_val(holdings, holding);
	}
	holdings__normalize(holdings);
}

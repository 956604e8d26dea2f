#include "trace/tracked.h"

/* Of one stack's mappings, so many are looked at to tell how much of them is resident. */
#define MAPPINGS_SAMPLED 16

struct residency {
	int looked_at;
	double bytes, resident_bytes;
};

static GHashTable *sample_residency(const struct tracked_source *source)
{
	GHashTable *by_stack = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GArray) mappings = probes__read(source->probes, TABLE_MAPPINGS);

	array_for_each (struct block_entry, entry, mappings) {
		void *key = GSIZE_TO_POINTER(entry->block.stack_id);
		struct residency *residency = g_hash_table_lookup(by_stack, key);

		if (!residency) {
			residency = g_new0(struct residency, 1);
			g_hash_table_insert(by_stack, key, residency);
		}
		if (residency->looked_at++ >= MAPPINGS_SAMPLED)
			continue;
		residency->bytes += (double)entry->block.extent_bytes;
		/* Whoever made malloc open another heap is not the cause of what it holds. */
		if (!census__covers(source->census, entry->key.address))
			residency->resident_bytes += (double)maps__resident_bytes(
				source->process, entry->key.address, entry->block.extent_bytes);
	}
	return by_stack;
}

static int64_t resident_part(GHashTable *residencies, const struct total_entry *entry)
{
	const struct residency *residency;

	if (entry->key.size_class != MAPPED_CLASS)
		return entry->total.bytes;
	residency = g_hash_table_lookup(residencies, GSIZE_TO_POINTER(entry->key.stack_id));
	return residency ? (int64_t)((double)entry->total.bytes * residency->resident_bytes /
	                             residency->bytes)
	                 : 0;
}

void tracked__to_holdings(const struct tracked_source *source, GArray *holdings)
{
	g_autoptr(GArray) totals = probes__read(source->probes, TABLE_TOTALS);
	g_autoptr(GHashTable) residencies = sample_residency(source);

	array_for_each (struct total_entry, entry, totals) {
		uint64_t id = entry->key.stack_id;

		if (!(entry->key.size_class == MAPPED_CLASS ? source->has_mappings
		                                            : source->has_heap))
			continue;
		if (entry->total.count > 0) {
			struct holding holding = {
				.stack = resolver__stack(source->resolver, id),
				.size_class = entry->key.size_class,
				.bytes = entry->total.bytes,
				.count = entry->total.count,
				.resident_bytes = resident_part(residencies, entry),
			};

			g_array_append_val(holdings, holding);
		} else if (id & STACK_ID_ONE_OFF && resolver__retire(source->resolver, id)) {
			probes__delete_total(source->probes, &entry->key);
		}
	}
	holdings__normalize(holdings);
}

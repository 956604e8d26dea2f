#include "inspect/address_set.h"

#define GRAIN_BYTES  16
#define RANGE_BYTES  (256 << 10)
#define BITMAP_BYTES (RANGE_BYTES / GRAIN_BYTES / 8)
#define RECENT       1024

struct address_set {
	GHashTable *bitmaps; /* by range */
	size_t most_bitmaps;
	struct {
		uint64_t range;
		uint8_t *bitmap;
	} recent[RECENT];
};

struct address_set *address_set__new(size_t most_bytes)
{
	struct address_set *set = g_new0(struct address_set, 1);

	set->bitmaps = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	set->most_bitmaps = most_bytes / BITMAP_BYTES;
	return set;
}

void address_set__free(struct address_set *set)
{
	if (!set)
		return;
	g_hash_table_unref(set->bitmaps);
	g_free(set);
}

bool address_set__is_full(const struct address_set *set)
{
	return g_hash_table_size(set->bitmaps) >= set->most_bitmaps;
}

static uint8_t *byte_of(struct address_set *set, uint64_t address, bool may_grow)
{
	uint64_t range = address / RANGE_BYTES;
	typeof(*set->recent) *recent = &set->recent[range % RECENT];

	if (recent->range != range || !recent->bitmap) {
		uint8_t *bitmap = g_hash_table_lookup(set->bitmaps, GSIZE_TO_POINTER(range));

		if (!bitmap && (!may_grow || address_set__is_full(set)))
			return NULL;
		if (!bitmap) {
			bitmap = g_malloc0(BITMAP_BYTES);
			g_hash_table_insert(set->bitmaps, GSIZE_TO_POINTER(range), bitmap);
		}
		recent->range = range;
		recent->bitmap = bitmap;
	}
	return recent->bitmap + address % RANGE_BYTES / GRAIN_BYTES / 8;
}

static uint8_t bit_of(uint64_t address)
{
	return 1 << address / GRAIN_BYTES % 8;
}

bool address_set__add(struct address_set *set, uint64_t address)
{
	uint8_t *byte = byte_of(set, address, true);

	if (!byte || *byte & bit_of(address))
		return false;
	*byte |= bit_of(address);
	return true;
}

bool address_set__has(struct address_set *set, uint64_t address)
{
	const uint8_t *byte = byte_of(set, address, false);

	return byte ? *byte & bit_of(address) : address_set__is_full(set);
}

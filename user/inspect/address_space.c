#include "inspect/address_space.h"

#include "inspect/alloc/pools.h"
#include "inspect/tmpfs.h"

#define ROTATION_S 4.0
/* A smaller remainder is the rounding of some mapping, and no buffer that is being filled. */
#define LEAST_ROOM_BYTES (4 << 20)

void terrain__init(struct terrain *terrain, const struct process *process)
{
	*terrain = (struct terrain){
		.process = process,
		.maps = maps__read(process),
		.older = {maps__read(process), maps__read(process)},
		.rotated_s = now_s(),
		.census = census__new(process),
		.rooms = g_hash_table_new(NULL, NULL),
		.mounts = tmpfs__mounts(process),
	};
}

void terrain__clear(struct terrain *terrain)
{
	g_clear_pointer(&terrain->mounts, g_array_unref);
	g_clear_pointer(&terrain->rooms, g_hash_table_unref);
	g_clear_pointer(&terrain->census, census__free);
	g_clear_pointer(&terrain->older[0], maps__free);
	g_clear_pointer(&terrain->older[1], maps__free);
	g_clear_pointer(&terrain->maps, maps__free);
}

void terrain__refresh(struct terrain *terrain)
{
	struct maps *previous = terrain->maps, *maps = maps__read(terrain->process);

	if (!maps->regions->len) {
		maps__free(maps);
		return;
	}
	terrain->maps = maps;
	g_hash_table_remove_all(terrain->rooms);
	if (now_s() < terrain->rotated_s + ROTATION_S) {
		maps__free(previous);
		return;
	}
	terrain->rotated_s = now_s();
	maps__free(terrain->older[0]);
	terrain->older[0] = terrain->older[1];
	terrain->older[1] = previous;
}

uint64_t terrain__own_bytes(const struct terrain *terrain, uint64_t address,
                            const struct block *mapping)
{
	const struct region *region = maps__find(terrain->maps, address);
	struct pool pool;

	/* A mapping that is newer than the regions is taken at its word. */
	if (mapping->account == ACCOUNT_SHARED)
		return !region || tmpfs__holds(terrain->mounts, region->device)
		               ? mapping->extent_bytes
		               : 0;
	/* Whoever made an allocator open another heap or arena is not the cause of what it holds.
	 */
	if (mapping->flags & BLOCK_IS_STACK || census__covers(terrain->census, address) ||
	    pools__read(terrain->process, terrain->pool_bytes, address + terrain->pool_bytes - 1,
	                &pool))
		return 0;
	/* After a death nothing can be looked up. A block of malloc's is then taken to be in use.
	 */
	if (!process__is_current(terrain->process))
		return mapping->bytes < mapping->extent_bytes ? mapping->bytes : 0;
	return maps__resident_bytes(terrain->process, address, mapping->extent_bytes);
}

uint64_t terrain__room_bytes(const struct terrain *terrain, const struct region *region)
{
	uint64_t bytes = region->end - region->start;
	void *known;

	if (g_hash_table_lookup_extended(terrain->rooms, region, NULL, &known))
		return GPOINTER_TO_SIZE(known);
	bytes -= region->shared ? tmpfs__region_bytes(terrain->process, region)
	                        : maps__resident_bytes(terrain->process, region->start, bytes);
	bytes = bytes < LEAST_ROOM_BYTES ? 0 : bytes;
	g_hash_table_insert(terrain->rooms, (void *)region, GSIZE_TO_POINTER(bytes));
	return bytes;
}

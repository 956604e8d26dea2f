#include "trace/touches.h"

#include <string.h>

#include "target/heaps.h"
#include "target/pools.h"
#include "target/tmpfs.h"

#define HUGE_PAGE_BYTES (2ULL << 20)
#define LOOKS_PER_POOL  20
#define LOOKS_AT_ONCE   200
/* After a longer pause, a pool may have been emptied and filled again unseen. */
#define LATE_S 0.03

struct watched {
	int looks;
	uint32_t block_bytes;
	bool was_transient;
};

struct touches {
	const struct terrain *terrain;
	GHashTable *watched; /* by the address that was touched */

	double looked_s;
};

struct touches *touches__new(const struct terrain *terrain)
{
	struct touches *touches = g_new0(struct touches, 1);

	touches->terrain = terrain;
	touches->watched = g_hash_table_new_full(NULL, NULL, NULL, g_free);

	return touches;
}

void touches__free(struct touches *touches)
{
	if (!touches)
		return;

	g_hash_table_unref(touches->watched);
	g_free(touches);
}

void touches__forget(struct touches *touches)
{
	touches->looked_s = 0;

	g_hash_table_remove_all(touches->watched);
}

/* The pool had no free block at the fault, so fewer blocks in it mean that one was freed. */
static void look(const struct terrain *terrain, const struct touch *touch, struct watched *watched)
{
	struct pool pool;

	if (!pools__read(terrain->process, terrain->pool_bytes, touch->address, &pool)) {
		/* The first look may come before the header is written. */
		watched->was_transient = watched->looks;
		return;
	}
	watched->was_transient = pool.blocks < MAX(touch->pool_blocks, 1) ||
	                         (watched->block_bytes && watched->block_bytes != pool.block_bytes);
	watched->block_bytes = pool.block_bytes;
}

void touches__watch_pools(struct touches *touches, const GArray *entries)
{
	bool is_late = touches->looked_s && now_s() > touches->looked_s + LATE_S;
	int looks = 0;

	touches->looked_s = now_s();

	array_for_each (struct touch_entry, entry, entries) {
		void *key = GSIZE_TO_POINTER(entry->touch.address);
		struct watched *watched = g_hash_table_lookup(touches->watched, key);

		/* Where a pool is one page, the kernel cannot tell its fault from any other. */
		if (!entry->touch.pool_blocks && touches->terrain->pool_bytes != PAGE_BYTES)
			continue;
		if (!watched) {
			watched = g_new0(struct watched, 1);
			watched->was_transient = looks >= LOOKS_AT_ONCE || is_late;
			g_hash_table_insert(touches->watched, key, watched);
		}
		if (watched->was_transient || watched->looks >= LOOKS_PER_POOL)
			continue;
		look(touches->terrain, &entry->touch, watched);
		watched->looks++;
		looks++;
	}
}

static bool is_huge(const struct process *process, uint64_t address)
{
	uint64_t pages = HUGE_PAGE_BYTES / PAGE_BYTES, first, last;

	address -= address % HUGE_PAGE_BYTES;
	maps__read_pages(process, address, &first, 1);
	maps__read_pages(process, address + HUGE_PAGE_BYTES - PAGE_BYTES, &last, 1);
	return first & PAGEMAP_PRESENT && (first & PAGEMAP_FRAME) % pages == 0 &&
	       last - first == pages - 1;
}

/* Returns ACCOUNTS for a page that is no growth, or that a census has counted. */
static uint32_t account_of(const struct touches *touches, const struct touch *touch,
                           const struct region *region, uint64_t page)
{
	const struct terrain *terrain = touches->terrain;
	const struct watched *watched =
		g_hash_table_lookup(touches->watched, GSIZE_TO_POINTER(touch->address));
	const struct region *before = maps__find(terrain->older[0], touch->address);
	bool is_old = before && before->writable && before->inode == region->inode;
	bool is_main_heap = !strcmp(region->name, "[heap]");
	struct pool pool;

	if (page & PAGEMAP_FILE_OR_SHARED)
		return is_old && region->shared && tmpfs__holds(terrain->mounts, region->device)
		               ? ACCOUNT_FILLING_SHARED
		               : ACCOUNTS;
	if (touch->was_present)
		return page & PAGEMAP_EXCLUSIVE ? ACCOUNT_COPIED : ACCOUNTS;
	if (census__covers(terrain->census,
	                   is_main_heap ? terrain->process->start_brk : touch->address))
		return ACCOUNTS;
	if (pools__read(terrain->process, terrain->pool_bytes, touch->address, &pool))
		return watched && watched->looks > 1 && !watched->was_transient ? ACCOUNT_PYTHON
		                                                                : ACCOUNTS;
	return is_old && terrain__room_bytes(touches->terrain, region) ? ACCOUNT_FILLING
	                                                               : ACCOUNT_TOUCHED;
}

bool touches__classify(const struct touches *touches, const struct touch_entry *entry,
                       struct survivor *survivor)
{
	const struct process *process = touches->terrain->process;
	const struct touch *touch = &entry->touch;
	const struct region *region = maps__find(touches->terrain->maps, touch->address);
	uint64_t page;

	if (touch->is_repeated || !region)
		return false;
	maps__read_pages(process, touch->address, &page, 1);
	survivor->account =
		page & PAGEMAP_PRESENT ? account_of(touches, touch, region, page) : ACCOUNTS;
	if (survivor->account == ACCOUNTS)
		return false;
	survivor->address = touch->address;
	survivor->block.extent_bytes = survivor->block.bytes =
		touch->faults == 1 && !touch->was_present && is_huge(process, touch->address)
			? HUGE_PAGE_BYTES
			: touch->faults * PAGE_BYTES;

	return true;
}

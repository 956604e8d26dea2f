#include "inspect/alloc/page_map.h"

#define LEAF_BITS    18
#define LEAF_ENTRIES (1ULL << LEAF_BITS)
#define LEAF_BYTES   (8 * LEAF_ENTRIES)
/* A mapping that follows the static data merges with it, and may be huge. */
#define MOST_STATIC_BYTES (8ULL << 20)
/* A root is nearly empty, so one of its entries has this many zeros beside it. */
#define LONELY_WORDS    64
#define MOST_CANDIDATES 64
/* tcmalloc leaves stale entries behind. */
#define MOST_RECORDS 256

static GArray *read_touched(const struct process *process, uint64_t start, uint64_t bytes)
{
	uint64_t first = start - start % PAGE_BYTES, end = start + bytes,
		 pages = (end - first + PAGE_BYTES - 1) / PAGE_BYTES;
	GArray *words = g_array_set_size(array_of(uint64_t), bytes / 8);
	g_autofree uint64_t *entries = g_new(uint64_t, pages);

	maps__read_pages(process, first, entries, pages);
	for (uint64_t i = 0; i < pages; i++) {
		uint64_t from = MAX(first + i * PAGE_BYTES, start),
			 to = MIN(first + (i + 1) * PAGE_BYTES, end);

		if (entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED))
			process__read_some(process, from, words->data + (from - start), to - from);
	}
	return words;
}

GArray *page_map__read_statics(const struct process *process, const struct region *statics)
{
	return read_touched(process, statics->start,
	                    MIN(statics->end - statics->start, MOST_STATIC_BYTES));
}

/* Returns the address of a run that the leaf and its record agree on, or 0. */
static uint64_t run_in_leaf(const struct page_map_shape *shape, const struct process *process,
                            uint64_t leaf)
{
	g_autoptr(GArray) entries = read_touched(process, leaf, LEAF_BYTES);
	uint64_t previous = 0;

	for (size_t i = 0, records = 0; i < entries->len && records < MOST_RECORDS; i++) {
		uint64_t entry = g_array_index(entries, uint64_t, i),
			 record = entry & shape->record_mask, start;

		if (!record || record == previous)
			continue;
		if (!memory__is_pointer(record))
			break;
		previous = record;
		records++;
		start = shape->start_of(process, record);
		if (start && (start >> shape->page_shift) % LEAF_ENTRIES == i)
			return start;
	}
	return 0;
}

static bool is_lonely(const uint64_t *words, size_t count, size_t index)
{
	size_t before = 0, after = 0;

	while (before < MIN(index, LONELY_WORDS) && !words[index - 1 - before])
		before++;
	while (after < MIN(count - 1 - index, LONELY_WORDS) && !words[index + 1 + after])
		after++;
	return MAX(before, after) == LONELY_WORDS;
}

static bool may_be_leaf(const struct maps *maps, uint64_t word)
{
	const struct region *region = memory__is_pointer(word) ? maps__find(maps, word) : NULL;

	return region && region->writable && !region->inode && word + LEAF_BYTES <= region->end;
}

uint64_t page_map__find(const struct page_map_shape *shape, const struct process *process,
                        const struct maps *maps, const struct region *statics)
{
	g_autoptr(GArray) data = page_map__read_statics(process, statics);
	const uint64_t *words = (const uint64_t *)data->data;

	for (size_t i = 0, candidates = 0; i < data->len && candidates < MOST_CANDIDATES; i++) {
		uint64_t run, root;

		if (!may_be_leaf(maps, words[i]) || !is_lonely(words, data->len, i))
			continue;
		candidates++;
		run = run_in_leaf(shape, process, words[i]);
		root = statics->start + 8 * (i - (run >> shape->page_shift >> LEAF_BITS));
		/* Static data starts in the last page of the file's. */
		if (run && root + PAGE_BYTES >= statics->start && root < statics->end)
			return root;
	}
	return 0;
}

bool page_map__read(const struct page_map_shape *shape, const struct process *process,
                    uint64_t root, uint64_t address, uint64_t *entries, size_t count)
{
	uint64_t page = address >> shape->page_shift, leaf;

	return process__read(process, root + 8 * (page >> LEAF_BITS), &leaf, sizeof(leaf)) &&
	       memory__is_pointer(leaf) &&
	       process__read(process, leaf + 8 * (page % LEAF_ENTRIES), entries, 8 * count);
}

bool page_map__starts_run(const struct page_map_shape *shape, const struct process *process,
                          uint64_t root, uint64_t address)
{
	uint64_t entry;

	return page_map__read(shape, process, root, address, &entry, 1) && entry &&
	       shape->start_of(process, entry & shape->record_mask) == address;
}

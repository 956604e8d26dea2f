/* gperftools' tcmalloc: its page map leads to each span, which is free, one block, or many. */
#include <string.h>

#include "inspect/alloc/allocator.h"
#include "inspect/alloc/page_map.h"

#define PAGE_SHIFT          13
#define RANGE_PAGES         (TALLY_RANGE_BYTES >> PAGE_SHIFT)
#define MOST_PAGES          (1ULL << (47 - PAGE_SHIFT))
#define LARGEST_CLASS_BYTES (256 << 10)
#define LEAST_CLASSES       32
#define LOCATION_MASK       3
#define LOCATION_IN_USE     0

struct span {
	uint64_t first_page, pages;
	uint64_t next, previous, free_blocks;
	uint16_t blocks; /* handed out, to the program or to a cache */
	uint8_t size_class, flags;
};

static uint64_t start_of(const struct process *process, uint64_t record)
{
	struct span span;

	return process__read(process, record, &span, sizeof(span)) && span.first_page < MOST_PAGES
	               ? span.first_page << PAGE_SHIFT
	               : 0;
}

static const struct page_map_shape shape = {PAGE_SHIFT, UINT64_MAX, start_of};

/* The table starts with 0 and 8 or 16, and rises in multiples of 8 to the largest class. */
static size_t length_of_sizes(const uint32_t *words, size_t most)
{
	if (most < LEAST_CLASSES || words[0] || (words[1] != 8 && words[1] != 16))
		return 0;
	for (size_t i = 2; i < most && words[i] > words[i - 1] && words[i] % 8 == 0; i++)
		if (words[i] == LARGEST_CLASS_BYTES)
			return i < LEAST_CLASSES ? 0 : i + 1;
	return 0;
}

/* The classes are computed at the start, and differ between versions. */
static bool find_sizes(const struct process *process, const struct region *statics,
                       uint32_t *block_bytes)
{
	g_autoptr(GArray) data = page_map__read_statics(process, statics);
	const uint32_t *words = (const uint32_t *)data->data;

	for (size_t i = 0, count = 2UL * data->len; i < count; i++) {
		size_t length = length_of_sizes(words + i, MIN(count - i, MAX_BLOCK_SIZES));

		if (length) {
			memcpy(block_bytes, words + i, length * sizeof(*words));
			return true;
		}
	}
	return false;
}

static bool find(const struct process *process, const struct maps *maps,
                 const struct region *statics, struct allocator_copy *copy)
{
	if (find_sizes(process, statics, copy->block_bytes))
		copy->root = page_map__find(&shape, process, maps, statics);
	return copy->root;
}

static void count_span(const struct allocator_copy *copy, const struct span *span,
                       struct tally *tally)
{
	uint64_t start = span->first_page << PAGE_SHIFT, bytes = span->pages << PAGE_SHIFT,
		 block_bytes = copy->block_bytes[span->size_class % MAX_BLOCK_SIZES];
	bool is_in_use = (span->flags & LOCATION_MASK) == LOCATION_IN_USE;

	if (!is_in_use || !span->size_class)
		tally__add(tally, start, bytes, bytes, is_in_use);
	else if (span->size_class >= MAX_BLOCK_SIZES || !block_bytes ||
	         span->blocks * block_bytes > bytes)
		tally__refuse(tally, start, bytes);
	else
		tally__add(tally, start, bytes, block_bytes, span->blocks);
}

static void count(const struct allocator_copy *copy, uint64_t start, struct tally *tally)
{
	uint64_t entries[RANGE_PAGES];

	if (!page_map__read(&shape, tally->process, copy->root, start, entries, RANGE_PAGES))
		return;
	for (uint64_t page = 0; page < RANGE_PAGES; page++) {
		struct span span;

		if (!entries[page] ||
		    !memory__read(tally->memory, entries[page], &span, sizeof(span)) ||
		    span.first_page != (start >> PAGE_SHIFT) + page || !span.pages ||
		    span.pages > MOST_PAGES)
			continue;
		count_span(copy, &span, tally);
		page += span.pages - 1;
	}
}

static bool owns(const struct allocator_copy *copy, const struct process *process, uint64_t address)
{
	return page_map__starts_run(&shape, process, copy->root, address);
}

const struct allocator tcmalloc_allocator = {ALLOCATOR_TCMALLOC, find, count, owns};

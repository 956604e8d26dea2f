/* mimalloc 2: each aligned segment starts with a table of its slices, which make up its pages. */
#include <string.h>

#include "inspect/alloc/allocator.h"

#define SEGMENT_BYTES  (32ULL << 20)
#define SLICE_BYTES    (64ULL << 10)
#define SEGMENT_SLICES (SEGMENT_BYTES / SLICE_BYTES)
#define HEADER_WORDS   64
#define KIND_HUGE      1
/* In place of a block's size that does not fit the field. */
#define HUGE_BLOCK_BYTES (1U << 31)

/* The end of a segment's header. What comes before it differs from version to version. */
struct header_end {
	uint64_t slices, header_slices;
	uint32_t kind, padding;
	uint64_t entries, thread;
};

/* Of an entry in the table. Each starts with its page's length in slices, and an offset of 0. */
static const struct layout {
	unsigned bytes, used_at, used_bytes, size_at, size_bytes;
} layouts[] = {
	{96, 32, 2, 40, 8}, /* from 2.1.4 */
	{80, 24, 4, 28, 4},
};

struct segment {
	uint64_t start, table;
	struct header_end header;
};

struct page {
	uint64_t slices, blocks, block_bytes;
};

static bool is_header_end(const struct header_end *end)
{
	return end->header_slices && end->header_slices <= 2 && end->slices > end->header_slices &&
	       end->slices <= UINT32_MAX &&
	       (end->kind == KIND_HUGE || (!end->kind && end->slices == SEGMENT_SLICES)) &&
	       end->entries == MIN(end->slices, SEGMENT_SLICES);
}

static bool read_segment(const struct process *process, uint64_t start, struct segment *segment)
{
	uint64_t words[HEADER_WORDS];

	if (start % SEGMENT_BYTES || !maps__resident_bytes(process, start, PAGE_BYTES) ||
	    !process__read(process, start, words, sizeof(words)))
		return false;
	for (size_t i = 0; 8 * i + sizeof(segment->header) < sizeof(words); i++) {
		size_t table = i + sizeof(segment->header) / 8;

		memcpy(&segment->header, words + i, sizeof(segment->header));
		segment->start = start;
		segment->table = start + 8 * table;
		/* The header is the first page. */
		if (is_header_end(&segment->header) &&
		    words[table] == segment->header.header_slices)
			return true;
	}
	return false;
}

static uint64_t read_field(struct memory *memory, uint64_t address, unsigned bytes)
{
	uint64_t value = 0;

	memory__read(memory, address, &value, bytes);
	return value;
}

/* Returns whether the entry can be a page. */
static bool read_page(struct memory *memory, const struct segment *segment,
                      const struct layout *layout, uint64_t index, struct page *page)
{
	uint64_t entry = segment->table + index * layout->bytes;

	*page = (struct page){memory__u64(memory, entry),
	                      read_field(memory, entry + layout->used_at, layout->used_bytes),
	                      read_field(memory, entry + layout->size_at, layout->size_bytes)};
	if (!page->slices || page->slices > segment->header.slices - index)
		return false;
	if (page->block_bytes >= HUGE_BLOCK_BYTES)
		page->block_bytes = page->slices * SLICE_BYTES;
	page->blocks = page->block_bytes ? page->blocks : 0;
	return page->blocks <= page->slices * SLICE_BYTES / MAX(page->block_bytes, 1);
}

/* In the right layout, the header's entry has the header's size, and a page follows it. */
static const struct layout *layout_of(struct memory *memory, const struct segment *segment)
{
	uint64_t first = segment->header.header_slices;
	struct page page;

	for (const struct layout *layout = layouts; layout < layouts + G_N_ELEMENTS(layouts);
	     layout++)
		if (read_page(memory, segment, layout, 0, &page) &&
		    page.block_bytes == first * SLICE_BYTES &&
		    read_page(memory, segment, layout, first, &page))
			return layout;
	return NULL;
}

static void count(const struct allocator_copy *copy, uint64_t start, struct tally *tally)
{
	const struct layout *layout;
	struct segment segment;
	struct page page;
	uint64_t index;

	(void)copy;
	if (!read_segment(tally->process, start, &segment))
		return;
	layout = layout_of(tally->memory, &segment);
	for (index = segment.header.header_slices;
	     layout && index < segment.header.entries &&
	     read_page(tally->memory, &segment, layout, index, &page);
	     index += page.slices) {
		/* The rest of a huge segment that is free may be other segments by now. */
		uint64_t slices =
			page.blocks ? page.slices : MIN(page.slices, SEGMENT_SLICES - index);

		tally__add(tally, start + index * SLICE_BYTES, slices * SLICE_BYTES,
		           page.block_bytes, page.blocks);
	}
	if (index < segment.header.entries)
		tally__refuse(tally, start + index * SLICE_BYTES,
		              (segment.header.entries - index) * SLICE_BYTES);
}

static bool owns(const struct allocator_copy *copy, const struct process *process, uint64_t address)
{
	struct segment segment;

	(void)copy;
	return read_segment(process, address, &segment);
}

const struct allocator mimalloc_allocator = {ALLOCATOR_MIMALLOC, NULL, count, owns};

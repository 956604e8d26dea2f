/* jemalloc 5: its page map leads to each extent, which is free, one block, or a slab of blocks. */
#include "inspect/alloc/allocator.h"
#include "inspect/alloc/page_map.h"

#define RANGE_PAGES  (TALLY_RANGE_BYTES / PAGE_BYTES)
#define SMALL_SIZES  36
#define LISTED_SIZES 64
#define SLAB_BIT     (1 << 12)
#define STATE_ACTIVE 0

struct extent {
	uint64_t bits, address, bytes; /* the last two have other things below the page size */
};

/* Where the fields lie in an extent's bits. The size class has 8, and the free count follows it. */
static const struct layout {
	unsigned state_shift, state_mask, class_shift;
} layouts[] = {
	{17, 7, 20}, /* 5.3 */
	{16, 3, 18}, /* 5.1 and 5.2 */
};

static uint64_t start_of(const struct process *process, uint64_t record)
{
	struct extent extent;

	return process__read(process, record, &extent, sizeof(extent))
	               ? extent.address & ~(PAGE_BYTES - 1)
	               : 0;
}

/* An entry has the size class above the record's address, and flags below it. */
static const struct page_map_shape shape = {12, (1ULL << 48) - 64, start_of};

static unsigned class_of(const struct layout *layout, const struct extent *extent)
{
	return extent->bits >> layout->class_shift & 0xff;
}

/* 8, then steps of 16 up to 128, then four to each doubling. */
static void list_sizes(uint32_t *block_bytes)
{
	block_bytes[0] = 8;
	for (uint32_t i = 1, bytes = 16; i < LISTED_SIZES; i++) {
		block_bytes[i] = bytes;
		bytes += MAX(1U << (g_bit_storage(bytes) - 3), 16);
	}
}

static bool find(const struct process *process, const struct maps *maps,
                 const struct region *statics, struct allocator_copy *copy)
{
	copy->root = page_map__find(&shape, process, maps, statics);
	list_sizes(copy->block_bytes);
	return copy->root;
}

/* The page map repeats the size class of an extent in use, which tells the layouts apart. */
static const struct layout *layout_of(const struct extent *extent, uint64_t entry)
{
	for (const struct layout *layout = layouts; layout < layouts + G_N_ELEMENTS(layouts);
	     layout++)
		if (class_of(layout, extent) == entry >> 48 &&
		    (extent->bits >> layout->state_shift & layout->state_mask) == STATE_ACTIVE)
			return layout;
	return NULL;
}

static void count_slab(const struct allocator_copy *copy, const struct layout *layout,
                       const struct extent *slab, struct tally *tally)
{
	unsigned size_class = class_of(layout, slab);
	uint64_t block_bytes = size_class < SMALL_SIZES ? copy->block_bytes[size_class] : 0,
		 free_blocks = slab->bits >> (layout->class_shift + 8) & 0x3ff;

	/* A slab is the fewest pages that its blocks fill exactly. */
	if (!block_bytes ||
	    slab->bytes !=
	            PAGE_BYTES * (block_bytes >> __builtin_ctzll(block_bytes | PAGE_BYTES)) ||
	    free_blocks > slab->bytes / block_bytes)
		tally__refuse(tally, slab->address, slab->bytes);
	else
		tally__add(tally, slab->address, slab->bytes, block_bytes,
		           slab->bytes / block_bytes - free_blocks);
}

/* The extent has a page more, so that blocks do not all start in the same cache line. */
static uint64_t large_block_bytes(const struct allocator_copy *copy, const struct extent *extent,
                                  uint64_t entry)
{
	uint64_t listed = entry >> 48 < LISTED_SIZES ? copy->block_bytes[entry >> 48] : 0;

	return listed + PAGE_BYTES == extent->bytes ? listed : extent->bytes;
}

static void count(const struct allocator_copy *copy, uint64_t start, struct tally *tally)
{
	uint64_t entries[RANGE_PAGES];

	if (!page_map__read(&shape, tally->process, copy->root, start, entries, RANGE_PAGES))
		return;
	for (uint64_t page = 0; page < RANGE_PAGES; page++) {
		const struct layout *layout;
		struct extent extent;

		if (!(entries[page] & shape.record_mask) ||
		    !memory__read(tally->memory, entries[page] & shape.record_mask, &extent,
		                  sizeof(extent)))
			continue;
		extent.address &= ~(PAGE_BYTES - 1);
		extent.bytes &= ~(PAGE_BYTES - 1);
		if (extent.address != start + page * PAGE_BYTES || !extent.bytes)
			continue;
		layout = layout_of(&extent, entries[page]);
		if (layout && extent.bits & SLAB_BIT)
			count_slab(copy, layout, &extent, tally);
		else if (!layout && extent.bits & SLAB_BIT && entries[page] & 1)
			tally__refuse(tally, extent.address, extent.bytes);
		else
			tally__add(tally, extent.address, extent.bytes,
			           large_block_bytes(copy, &extent, entries[page]), !!layout);
		page += extent.bytes / PAGE_BYTES - 1;
	}
}

static bool owns(const struct allocator_copy *copy, const struct process *process, uint64_t address)
{
	return page_map__starts_run(&shape, process, copy->root, address);
}

const struct allocator jemalloc_allocator = {ALLOCATOR_JEMALLOC, find, count, owns};

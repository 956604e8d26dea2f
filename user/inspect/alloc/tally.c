#include "inspect/alloc/tally.h"

#define CACHE_BYTES (256 << 10)
/* A larger run is sampled. */
#define MOST_EXACT_BYTES (8 * TALLY_RANGE_BYTES)
#define MOST_RUN_BYTES   (1ULL << 42)

static size_t read_process(void *process, uint64_t address, void *out, size_t bytes)
{
	return process__read_some(process, address, out, bytes);
}

struct tally *tally__new(const struct process *process)
{
	struct tally *tally = g_new0(struct tally, 1);

	tally->process = process;
	tally->memory = memory__new(read_process, (void *)process, CACHE_BYTES);
	tally__reset(tally);
	return tally;
}

void tally__free(struct tally *tally)
{
	if (!tally)
		return;
	memory__free(tally->memory);
	g_free(tally);
}

void tally__reset(struct tally *tally)
{
	memory__forget(tally->memory);
	tally->counts = (struct foreign_counts){0};
	tally->pages_start = 1;
}

bool tally__is_resident(struct tally *tally, uint64_t address)
{
	uint64_t start = address - address % TALLY_RANGE_BYTES, entry;

	if (start != tally->pages_start)
		maps__read_pages(tally->process, start, tally->pages, G_N_ELEMENTS(tally->pages));
	tally->pages_start = start;
	entry = tally->pages[(address - start) / PAGE_BYTES];
	return entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) && !(entry & PAGEMAP_FILE_OR_SHARED);
}

static uint64_t resident_bytes(struct tally *tally, uint64_t start, uint64_t bytes)
{
	uint64_t resident = 0;

	if (bytes > MOST_EXACT_BYTES)
		return maps__resident_bytes(tally->process, start, MIN(bytes, MOST_RUN_BYTES));
	for (uint64_t offset = 0; offset < bytes; offset += PAGE_BYTES)
		resident += tally__is_resident(tally, start + offset) ? PAGE_BYTES : 0;
	return resident;
}

void tally__add(struct tally *tally, uint64_t start, uint64_t bytes, uint64_t block_bytes,
                uint64_t blocks)
{
	uint64_t resident = resident_bytes(tally, start, bytes),
		 used = MIN(block_bytes * blocks, resident);

	tally->counts.used_bytes[foreign_band(block_bytes)] += (int64_t)used;
	tally->counts.free_bytes[tally->allocator] += (int64_t)(resident - used);
}

void tally__refuse(struct tally *tally, uint64_t start, uint64_t bytes)
{
	tally->counts.refused_bytes += (int64_t)resident_bytes(tally, start, bytes);
}

#include "inspect/alloc/heaps.h"

#include <string.h>

#include "probe_abi.h"

/* Each heap of a thread arena is reserved at this size and alignment. */
#define ARENA_HEAP_BYTES (64ULL << 20)

struct heap_info {
	uint64_t arena, previous, bytes, writable_bytes;
};

static bool read_heap_info(const struct process *process, uint64_t address, struct heap_info *info)
{
	/* Reading a page that was never touched would make the kernel build page tables for it. */
	return maps__resident_bytes(process, address, PAGE_BYTES) &&
	       process__read(process, address, info, sizeof(*info)) && info->arena &&
	       info->arena % ARENA_HEAP_BYTES < 128 && info->previous % ARENA_HEAP_BYTES == 0 &&
	       info->bytes && info->bytes % PAGE_BYTES == 0 &&
	       info->bytes <= info->writable_bytes && info->writable_bytes <= ARENA_HEAP_BYTES;
}

/* Full heaps that lie side by side merge into one region. Returns what is left of it. */
static int64_t add_arenas(const struct process *process, const struct region *region, GArray *heaps)
{
	uint64_t address = (region->start + ARENA_HEAP_BYTES - 1) & ~(ARENA_HEAP_BYTES - 1);
	int64_t other_bytes = (int64_t)(region->end - region->start);
	struct heap_info info;

	for (int misses = 0; address < region->end && misses < 1024; address += ARENA_HEAP_BYTES) {
		if (read_heap_info(process, address, &info)) {
			struct heap heap = {address + sizeof(info), address + info.bytes, true,
			                    info.arena};

			g_array_append_val(heaps, heap);
			other_bytes -= (int64_t)MIN(info.writable_bytes, region->end - address);
		} else {
			misses++;
		}
	}
	return other_bytes;
}

static void add_main_heap(const struct process *process, const struct region *region, GArray *heaps)
{
	struct heap heap = {MAX(region->start, process->start_brk), region->end, false, 0};
	struct heap *last = heaps->len ? &g_array_index(heaps, struct heap, heaps->len - 1) : NULL;

	/* madvise(), which NumPy calls on large arrays, splits the heap into several regions. */
	if (last && !last->is_arena && last->end == region->start)
		last->end = region->end;
	else if (heap.start < heap.end)
		g_array_append_val(heaps, heap);
}

bool heaps__is_anonymous(const struct region *region)
{
	return region->writable && !region->inode && !region->shared &&
	       strcmp(region->name, "[stack]") != 0 && strcmp(region->name, "[heap]") != 0;
}

int64_t heaps__find(const struct process *process, const struct maps *maps, GArray *heaps)
{
	int64_t other_bytes = 0;

	array_for_each (struct region, region, maps->regions) {
		if (!strcmp(region->name, "[heap]"))
			add_main_heap(process, region, heaps);
		else if (heaps__is_anonymous(region))
			other_bytes += add_arenas(process, region, heaps);
	}
	return other_bytes;
}

bool heaps__starts_with_chunk(const struct process *process, const struct heap *heap)
{
	struct chunk_header header;

	return heap->is_arena ||
	       (process__read(process, (heap->start + 15) & ~15ULL, &header, sizeof(header)) &&
	        !header.before_bytes && header.size_and_flags % 16 == CHUNK_PREV_IN_USE &&
	        header.size_and_flags <= heap->end - heap->start + 1);
}

bool heaps__covers(const struct heap *heap, uint64_t address)
{
	if (heap->is_arena)
		return address / ARENA_HEAP_BYTES == heap->start / ARENA_HEAP_BYTES;
	return address >= heap->start && address < heap->end;
}

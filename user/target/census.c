#include "target/census.h"

#include <string.h>

#include "target/heap_walk.h"

/* Each heap of a thread arena is reserved at this size and alignment. */
#define ARENA_HEAP_BYTES (64ULL << 20)

struct heap_info {
	uint64_t arena, previous, bytes, writable_bytes;
};

struct heap {
	uint64_t start, end;
	bool is_arena;
};

struct census {
	const struct process *process;
	GArray *heaps; /* by address */
	size_t next_heap;
	bool walking;
	struct heap_walk walk;
	GArray *roll;
	size_t next_in_roll;
	struct heap_counts counts;
};

static size_t read_process(void *process, uint64_t address, void *out, size_t bytes)
{
	return process__read_some(process, address, out, bytes);
}

static void count_chunk(void *context, uint64_t address, uint64_t chunk_bytes, bool in_use)
{
	struct census *census = context;

	if (in_use)
		census->counts.used_bytes[size_class(chunk_bytes)] += (int64_t)chunk_bytes;
	else
		census->counts.free_bytes += (int64_t)chunk_bytes;

	for (; census->next_in_roll < census->roll->len; census->next_in_roll++) {
		struct roll_call *block =
			&g_array_index(census->roll, struct roll_call, census->next_in_roll);

		if (block->address >= address + chunk_bytes)
			break;
		/* One before this chunk lay in a stretch that was skipped, and stays undecided. */
		if (block->address >= address)
			block->gone = !in_use || block->address != address ||
			              block->chunk_bytes != chunk_bytes;
	}
}

struct census *census__new(const struct process *process)
{
	struct census *census = g_new0(struct census, 1);

	census->process = process;
	census->heaps = array_of(struct heap);
	census->walk.read = read_process;
	census->walk.memory = (void *)process;
	census->walk.visit = count_chunk;
	census->walk.context = census;
	return census;
}

void census__free(struct census *census)
{
	if (!census)
		return;
	g_array_unref(census->heaps);
	g_free(census);
}

static bool read_heap_info(const struct census *census, uint64_t address, struct heap_info *info)
{
	/* Reading a page that was never touched would make the kernel build page tables for it. */
	return maps__resident_bytes(census->process, address, PAGE_BYTES) &&
	       process__read(census->process, address, info, sizeof(*info)) && info->arena &&
	       info->arena % ARENA_HEAP_BYTES < 128 && info->previous % ARENA_HEAP_BYTES == 0 &&
	       info->bytes && info->bytes % PAGE_BYTES == 0 &&
	       info->bytes <= info->writable_bytes && info->writable_bytes <= ARENA_HEAP_BYTES;
}

/* Full heaps that lie side by side merge into one region. */
static void add_anonymous(struct census *census, const struct region *region)
{
	uint64_t address = (region->start + ARENA_HEAP_BYTES - 1) & ~(ARENA_HEAP_BYTES - 1);
	int64_t mapped_bytes = (int64_t)(region->end - region->start);
	struct heap_info info;

	for (int misses = 0; address < region->end && misses < 1024; address += ARENA_HEAP_BYTES) {
		if (read_heap_info(census, address, &info)) {
			struct heap heap = {address + sizeof(info), address + info.bytes, true};

			g_array_append_val(census->heaps, heap);
			mapped_bytes -= (int64_t)MIN(info.writable_bytes, region->end - address);
		} else {
			misses++;
		}
	}
	census->counts.used_bytes[MAPPED_CLASS] += mapped_bytes;
}

static void add_main_heap(struct census *census, const struct region *region)
{
	struct heap heap = {MAX(region->start, census->process->start_brk), region->end, false};
	struct heap *last = census->heaps->len ? &g_array_index(census->heaps, struct heap,
	                                                        census->heaps->len - 1)
	                                       : NULL;

	/* madvise(), which NumPy calls on large arrays, splits the heap into several regions. */
	if (last && !last->is_arena && last->end == region->start)
		last->end = region->end;
	else
		g_array_append_val(census->heaps, heap);
}

void census__begin(struct census *census, const struct maps *maps, GArray *roll)
{
	g_array_set_size(census->heaps, 0);
	census->counts = (struct heap_counts){0};
	array_for_each (struct region, region, maps->regions) {
		if (!strcmp(region->name, "[heap]"))
			add_main_heap(census, region);
		else if (region->writable && !region->inode && !region->shared &&
		         strcmp(region->name, "[stack]") != 0)
			add_anonymous(census, region);
	}
	census->next_heap = census->next_in_roll = 0;
	census->walking = false;
	census->roll = roll;
}

bool census__is_done(const struct census *census)
{
	return !census->walking && census->next_heap == census->heaps->len;
}

bool census__continue(struct census *census, double deadline_s)
{
	while (!census__is_done(census) && now_s() < deadline_s) {
		if (!census->walking) {
			const struct heap *heap =
				&g_array_index(census->heaps, struct heap, census->next_heap++);

			heap_walk__begin(&census->walk, heap->start, heap->end, heap->is_arena);
		}
		census->walking = heap_walk__step(&census->walk);
		if (!census->walking)
			census->counts.skipped_bytes += (int64_t)census->walk.skipped_bytes;
	}
	return census__is_done(census);
}

const struct heap_counts *census__counts(const struct census *census)
{
	return &census->counts;
}

bool census__covers(const struct census *census, uint64_t address)
{
	array_for_each (struct heap, heap, census->heaps)
		if (heap->is_arena ? address / ARENA_HEAP_BYTES == heap->start / ARENA_HEAP_BYTES
		                   : address >= heap->start && address < heap->end)
			return true;
	return false;
}

/* Which parts of a heap a census reads again when it has no time for all. */
#include "unit.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "inspect/alloc/census.h"

#define CHUNK_BYTES 65536
#define CHUNKS      2048
/* Every second chunk from here on is free at first. */
#define FIRST_HOLE 1410
#define HOLES      8

static uint64_t *header_of(char *heap, size_t chunk)
{
	return (uint64_t *)(heap + chunk * CHUNK_BYTES);
}

static void mark(char *heap, size_t chunk, bool in_use)
{
	header_of(heap, chunk + 1)[0] = in_use ? 0 : CHUNK_BYTES;
	header_of(heap, chunk + 1)[1] = CHUNK_BYTES | in_use;
}

static int64_t count_chunks(struct census *census, const struct maps *maps)
{
	g_autoptr(GArray) checks = array_of(struct block_check);
	g_autoptr(GPtrArray) censuses = g_ptr_array_new();
	g_autofree struct heap_counts *counts = NULL;

	g_ptr_array_add(censuses, census);
	census__begin(census, maps, 0, checks);
	census__choose(censuses, 1e-9);
	assert_true(census__continue(census, INFINITY));
	counts = census__counts(census);
	return counts->used_bytes[size_class(CHUNK_BYTES)] / CHUNK_BYTES;
}

static void fill_holes_after(int censuses)
{
	size_t bytes = (size_t)CHUNKS * CHUNK_BYTES;
	/* Aligned, so that the holes are in one segment. */
	char *heap = aligned_alloc(bytes, bytes);
	struct maps *maps = maps__parse(g_strdup_printf("%lx-%lx rw-p 00000000 00:00 0 [heap]\n",
	                                                (uintptr_t)heap, (uintptr_t)heap + bytes));
	struct process *process;
	struct census *census;
	struct error error;

	assert_int_equal(process__open(getpid(), &process, &error), 0);
	process->start_brk = 0;
	census = census__new(process);
	for (size_t i = 0; i < CHUNKS; i++)
		header_of(heap, i)[1] = CHUNK_BYTES | CHUNK_PREV_IN_USE;
	for (size_t i = 0; i < HOLES; i++)
		mark(heap, FIRST_HOLE + 2 * i, false);
	/* The last chunk is the top. */
	for (int i = 0; i < censuses; i++)
		assert_int_equal(count_chunks(census, maps), CHUNKS - 1 - HOLES);

	for (size_t i = 0; i < HOLES; i++)
		mark(heap, FIRST_HOLE + 2 * i, true);
	assert_int_equal(count_chunks(census, maps), CHUNKS - 1);

	census__free(census);
	process__free(process);
	maps__free(maps);
	free(heap);
}

TEST(a_leak_into_free_chunks_shows_in_the_second_census)
{
	fill_holes_after(1);
}

TEST(a_leak_shows_at_once_in_free_chunks_that_have_long_been_still)
{
	for (int censuses = 2; censuses < 20; censuses++)
		fill_holes_after(censuses);
}

RUN_TESTS(CASE(a_leak_into_free_chunks_shows_in_the_second_census),
          CASE(a_leak_shows_at_once_in_free_chunks_that_have_long_been_still))

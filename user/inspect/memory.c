#include "inspect/memory.h"

#include <string.h>

/* A line never crosses a page, so it is readable as a whole or not at all. */
#define LINE_BYTES  4096
#define USER_END    (1ULL << 47)
#define IS_READABLE 1

struct memory {
	memory_read_fn read;
	void *source;
	size_t line_count;
	uint64_t *tags; /* each line's address, with IS_READABLE; 0 if it is empty */
	uint8_t *lines;
	uint64_t misses;
};

struct memory *memory__new(memory_read_fn read, void *source, size_t cache_bytes)
{
	struct memory *memory = g_new0(struct memory, 1);

	memory->read = read;
	memory->source = source;
	memory->line_count = 1;
	while (2 * memory->line_count * LINE_BYTES <= cache_bytes)
		memory->line_count *= 2;
	memory->tags = g_new0(uint64_t, memory->line_count);
	memory->lines = g_malloc_n(memory->line_count, LINE_BYTES);
	return memory;
}

void memory__free(struct memory *memory)
{
	if (!memory)
		return;
	g_free(memory->lines);
	g_free(memory->tags);
	g_free(memory);
}

void memory__forget(struct memory *memory)
{
	memset(memory->tags, 0, memory->line_count * sizeof(*memory->tags));
}

uint64_t memory__misses(const struct memory *memory)
{
	return memory->misses;
}

static const uint8_t *line_at(struct memory *memory, uint64_t start)
{
	uint64_t number = start / LINE_BYTES;
	/* Heaps are aligned to large powers of two, and would otherwise share their lines. */
	size_t index = (number + (number >> 14) * 0x9e3779b1) & (memory->line_count - 1);
	uint8_t *line = memory->lines + index * LINE_BYTES;

	if (!start || start >= USER_END)
		return NULL;
	if ((memory->tags[index] & ~(uint64_t)IS_READABLE) != start) {
		bool is_readable =
			memory->read(memory->source, start, line, LINE_BYTES) == LINE_BYTES;

		memory->tags[index] = start | (is_readable ? IS_READABLE : 0);
		memory->misses++;
	}
	return memory->tags[index] & IS_READABLE ? line : NULL;
}

bool memory__read(struct memory *memory, uint64_t address, void *out, size_t bytes)
{
	for (uint8_t *to = out; bytes;) {
		size_t offset = address % LINE_BYTES, part = MIN(bytes, LINE_BYTES - offset);
		const uint8_t *line = line_at(memory, address - offset);

		if (!line) {
			memset(to, 0, bytes);
			return false;
		}
		memcpy(to, line + offset, part);
		to += part;
		address += part;
		bytes -= part;
	}
	return true;
}

bool memory__read_uncached(struct memory *memory, uint64_t address, void *out, size_t bytes)
{
	size_t got = address < USER_END ? memory->read(memory->source, address, out, bytes) : 0;

	memory->misses++;
	memset((uint8_t *)out + got, 0, bytes - got);
	return got == bytes;
}

void memory__read_text(struct memory *memory, uint64_t address, char *out, size_t bytes)
{
	memory__read(memory, address, out, bytes - 1);
	out[bytes - 1] = '\0';
}

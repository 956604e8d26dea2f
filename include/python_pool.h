/* The header of a pool in which CPython keeps small objects of one size. */
#pragma once

/* From Python 3.10 on. Before, a pool was one page. */
#define POOL_BYTES 16384ULL

struct pool_header {
	__u32 blocks, padding;
	__u64 free_block, next, previous;
	__u32 arena, size_index, next_offset, last_offset;
};

static inline __attribute__((always_inline)) __u32
pool_block_bytes(const struct pool_header *header)
{
	return 16 * (header->size_index + 1);
}

static inline __attribute__((always_inline)) int pool_is_valid(const struct pool_header *header,
                                                               __u64 pool_bytes)
{
	return header->size_index < 32 &&
	       header->last_offset == pool_bytes - pool_block_bytes(header) &&
	       header->next_offset <= pool_bytes &&
	       (__u64)header->blocks * pool_block_bytes(header) <= header->next_offset;
}

/*
 * Two words that tell an object from another, and do not change while it is only kept. Free lists
 * give a tuple the very items of the last one, so for a pointer the value behind it counts too.
 */
#define MARK_WORDS   2
#define VALUE_OFFSET 16

struct object_mark {
	__u64 words[MARK_WORDS], values[MARK_WORDS];
};

/* Past the collector's links, the reference count and the type, where the object is that long. */
#define MARK_OFFSET 40

/* In a pool that has no free block, where the mark of the last block but one is. */
static inline __attribute__((always_inline)) __u64 pool_mark_address(__u64 address, __u64 blocks,
                                                                     __u64 block_bytes)
{
	__u64 last = block_bytes - MARK_WORDS * sizeof(__u64);

	return address - address % POOL_BYTES + sizeof(struct pool_header) +
	       (blocks - 2) * block_bytes + (last < MARK_OFFSET ? last : MARK_OFFSET);
}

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

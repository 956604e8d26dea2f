/* The header that glibc's malloc puts before each block. */
#pragma once

#define CHUNK_PREV_IN_USE 1ULL
#define CHUNK_MAPPED      2ULL
#define CHUNK_IN_ARENA    4ULL
#define CHUNK_FLAGS       7ULL
#define CHUNK_MIN_BYTES   32

struct chunk_header {
	/* The size of the chunk before if that is free; for a mapped chunk, the padding before. */
	__u64 before_bytes;
	__u64 size_and_flags;
};

/* The smallest chunk that can serve a request. */
static inline __attribute__((always_inline)) __u64 chunk_bytes_for(__u64 request_bytes)
{
	__u64 bytes = (request_bytes + 8 + 15) & ~15ULL;

	return bytes < CHUNK_MIN_BYTES ? CHUNK_MIN_BYTES : bytes;
}

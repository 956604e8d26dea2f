/* The size classes by which the census counts heap chunks and the probes choose them. */
#pragma once

#define SIZE_CLASSES 256
/* No chunk is this small, so the class stands for blocks that have a mapping of their own. */
#define MAPPED_CLASS 0
/* Below 1 KiB each chunk size is a class. From there on, an octave has eight. */
#define LINEAR_CLASSES 64
#define LINEAR_BYTES   1024

static inline __attribute__((always_inline)) __u32 size_class(__u64 chunk_bytes)
{
	__u64 rest = chunk_bytes, octave = 0, index;

	if (chunk_bytes < LINEAR_BYTES)
		return chunk_bytes / 16;
	/* BPF cannot count leading zeros, and branches would multiply the verifier's paths. */
	for (__u32 step = 32; step; step /= 2) {
		__u64 shift = ((0 - (rest >> step)) >> 63) * step;

		octave += shift;
		rest >>= shift;
	}
	index = LINEAR_CLASSES + (octave - 10) * 8 + ((chunk_bytes >> (octave - 3)) & 7);
	return index < SIZE_CLASSES ? index : SIZE_CLASSES - 1;
}

static inline __u64 size_class_min_bytes(__u32 index)
{
	if (index < LINEAR_CLASSES)
		return 16ULL * index;
	index -= LINEAR_CLASSES;
	return (8ULL + index % 8) << (7 + index / 8);
}

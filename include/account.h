/* The accounts in which growth is measured and blamed, and the probes that serve each. */
#pragma once

#include "size_class.h"

#define MAX_GPUS 16
/* A thread chose its device before the attach, or never did. */
#define UNKNOWN_GPU MAX_GPUS
#define GPU_SLOTS   (MAX_GPUS + 1)
/* A bit beside the device of a failed call: the same request has succeeded since. */
#define GPU_RECOVERED (1U << 31)

enum foreign_allocator {
	ALLOCATOR_JEMALLOC,
	ALLOCATOR_TCMALLOC,
	ALLOCATOR_MIMALLOC,
	FOREIGN_ALLOCATORS,
};

/*
 * Their blocks are small, medium or large. The bounds are size classes of them all, so a request
 * and its block are in the same band.
 */
#define FOREIGN_BANDS        3
#define FOREIGN_SMALL_BYTES  1024
#define FOREIGN_MEDIUM_BYTES 65536

/* The first SIZE_CLASSES accounts are private mappings and the sizes of glibc's chunks. */
enum account {
	ACCOUNT_SHARED = SIZE_CLASSES, /* files in memory that are mapped or open */
	ACCOUNT_FOREIGN,               /* large blocks of an allocator other than glibc's */
	ACCOUNT_PINNED, /* for a whole job: all its anonymous shared mappings, which include that */
	ACCOUNT_REGISTERED, /* pinned after it was allocated */
	ACCOUNT_THREADS,
	ACCOUNT_CHILDREN,
	ACCOUNT_WRITTEN, /* the other files in tmpfs */

	/* Pages that were touched, by where they lie. */
	ACCOUNT_PYTHON,
	ACCOUNT_FILLING,
	ACCOUNT_FILLING_SHARED,
	ACCOUNT_TOUCHED, /* in a new mapping */
	ACCOUNT_COPIED,

	/* Totals that no stack holds. */
	ACCOUNT_ANONYMOUS, /* for a whole job: its host memory, averaged since the sample before */
	ACCOUNT_FILE_CACHE,
	ACCOUNT_DESCRIPTORS,
	ACCOUNT_UNKNOWN_FREES, /* of CUDA memory from before the attach */

	/* These have one account for each GPU. */
	ACCOUNT_CUDA,
	ACCOUNT_TENSORS = ACCOUNT_CUDA + GPU_SLOTS,
	ACCOUNT_RESERVED = ACCOUNT_TENSORS + GPU_SLOTS, /* by PyTorch's cache */
	ACCOUNT_GAP = ACCOUNT_RESERVED + GPU_SLOTS,     /* reserved, and not allocated */
	ACCOUNT_GPU_USED = ACCOUNT_GAP + GPU_SLOTS,

	/* Recordings store these numbers, so further accounts of the host go last. */
	ACCOUNT_FOREIGN_SMALL = ACCOUNT_GPU_USED + GPU_SLOTS,
	ACCOUNT_FOREIGN_MEDIUM,
	ACCOUNT_FOREIGN_HEAP, /* the resident pages of those allocators, in use and free */
	ACCOUNT_FOREIGN_FREE, /* one for each of them */
	ACCOUNT_ARENAS = ACCOUNT_FOREIGN_FREE + FOREIGN_ALLOCATORS, /* of glibc's, for threads */
	ACCOUNT_ARENAS_FREE,
	ACCOUNTS,
};

/* A power of two, so that the verifier can bound an index. */
#define ACCOUNT_ROOM 512
_Static_assert(ACCOUNTS <= ACCOUNT_ROOM, "too many accounts");

/* A thread or a child counts as this much until its real memory is known. */
#define NOMINAL_BYTES (1 << 20)

/* A family's probes make sense only together: an allocation must not be seen without its free. */
enum family {
	FAMILY_HEAP,
	FAMILY_MAPPING,
	FAMILY_CUDA,
	FAMILY_TENSOR,
	FAMILY_SPAWN,
	FAMILY_FAULT,
	FAMILY_FILE,
	/* These two follow no blocks. They see memory come from the kernel, and go back to it. */
	FAMILY_MAPPING_PEAK,
	FAMILY_HEAP_PEAK,
	FAMILY_RARE, /* always on */
	FAMILIES,
};

static inline __attribute__((always_inline)) int account_is_foreign(__u32 account)
{
	return account == ACCOUNT_FOREIGN || account == ACCOUNT_FOREIGN_SMALL ||
	       account == ACCOUNT_FOREIGN_MEDIUM;
}

static inline __attribute__((always_inline)) __u32 foreign_band(__u64 bytes)
{
	return (bytes > FOREIGN_SMALL_BYTES) + (bytes > FOREIGN_MEDIUM_BYTES);
}

static inline __attribute__((always_inline)) __u32 foreign_account(__u32 band)
{
	return band < FOREIGN_BANDS - 1 ? ACCOUNT_FOREIGN_SMALL + band : ACCOUNT_FOREIGN;
}

/* The account in which the probes record a request. */
static inline __attribute__((always_inline)) __u32 foreign_request_account(__u64 bytes)
{
	return foreign_account(foreign_band(bytes));
}

static inline __attribute__((always_inline)) enum family account_family(__u32 account)
{
	if (account == MAPPED_CLASS || account == ACCOUNT_SHARED)
		return FAMILY_MAPPING;
	if (account < SIZE_CLASSES || account_is_foreign(account))
		return FAMILY_HEAP;
	if (account <= ACCOUNT_REGISTERED)
		return FAMILY_CUDA;
	if (account <= ACCOUNT_CHILDREN)
		return FAMILY_SPAWN;
	if (account == ACCOUNT_WRITTEN)
		return FAMILY_FILE;
	if (account <= ACCOUNT_COPIED)
		return FAMILY_FAULT;
	if (account < ACCOUNT_CUDA || account >= ACCOUNT_RESERVED)
		return FAMILY_RARE;
	return account < ACCOUNT_TENSORS ? FAMILY_CUDA : FAMILY_TENSOR;
}

static inline int family_sees_peaks(enum family family)
{
	return family == FAMILY_MAPPING_PEAK || family == FAMILY_HEAP_PEAK;
}

static inline int account_is_chunks(__u32 account)
{
	return account != MAPPED_CLASS && account < SIZE_CLASSES;
}

/* Returns -1 for the host's accounts. */
static inline int account_gpu(__u32 account)
{
	return account < ACCOUNT_CUDA || account >= ACCOUNT_GPU_USED + GPU_SLOTS
	               ? -1
	               : (int)(account - ACCOUNT_CUDA) % GPU_SLOTS;
}

/* Adds up an allocator's runs of pages. Only what is resident counts, in use or free. */
#pragma once

#include "inspect/maps.h"
#include "inspect/memory.h"
#include "probe_abi.h"

#define TALLY_RANGE_BYTES (8ULL << 20)

struct foreign_counts {
	int64_t used_bytes[FOREIGN_BANDS];
	int64_t free_bytes[FOREIGN_ALLOCATORS];
	int64_t refused_bytes; /* their records made no sense */
};

struct tally {
	const struct process *process;
	struct memory *memory;
	enum foreign_allocator allocator;
	struct foreign_counts counts;
	uint64_t pages_start; /* of the range whose entries are in pages, or 1 */
	uint64_t pages[TALLY_RANGE_BYTES / PAGE_BYTES];
};

struct tally *tally__new(const struct process *process);
void tally__free(struct tally *tally);
/* Starts from zero, and forgets what it has read. */
void tally__reset(struct tally *tally);

/* Reading a page that is not would make the kernel bring it in. */
bool tally__is_resident(struct tally *tally, uint64_t address);
/* A run of pages with so many blocks in use, or none. */
void tally__add(struct tally *tally, uint64_t start, uint64_t bytes, uint64_t block_bytes,
                uint64_t blocks);
void tally__refuse(struct tally *tally, uint64_t start, uint64_t bytes);

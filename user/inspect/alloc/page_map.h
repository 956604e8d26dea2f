/* The radix tree of two levels in which jemalloc and tcmalloc look up the record of a page. */
#pragma once

#include "inspect/alloc/tally.h"

struct page_map_shape {
	unsigned page_shift;
	uint64_t record_mask; /* the bits of an entry that point to a record */
	/* Returns the address at which the record says that its run starts, or 0. */
	uint64_t (*start_of)(const struct process *process, uint64_t record);
};

/* Searches static data for a root: a leaf must name a record that names the same page. Or 0. */
uint64_t page_map__find(const struct page_map_shape *shape, const struct process *process,
                        const struct maps *maps, const struct region *statics);
/* Reads the entries of pages that share a leaf, as those of a tally's range do. */
bool page_map__read(const struct page_map_shape *shape, const struct process *process,
                    uint64_t root, uint64_t address, uint64_t *entries, size_t count);
bool page_map__starts_run(const struct page_map_shape *shape, const struct process *process,
                          uint64_t root, uint64_t address);

/* The first pages of static data, with zeros for those that were never touched. */
GArray *page_map__read_statics(const struct process *process, const struct region *statics);

/* Finds glibc's heaps among the regions of an address space. */
#pragma once

#include "inspect/maps.h"

struct heap {
	uint64_t start, end;
	bool is_arena;
};

/* Appends struct heap by address. Returns the size of the private regions outside them. */
int64_t heaps__find(const struct process *process, const struct maps *maps, GArray *heaps);
/* Whether an address is in the heap, or in the room reserved for it. */
bool heaps__covers(const struct heap *heap, uint64_t address);
/* Whether the region is private memory that a program or an allocator has mapped. */
bool heaps__is_anonymous(const struct region *region);

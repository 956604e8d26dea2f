/* Finds glibc's heaps among the regions of an address space. */
#pragma once

#include "inspect/maps.h"

struct heap {
	uint64_t start, end;
	bool is_arena;
	uint64_t arena; /* one arena may have several heaps */
};

/* Appends struct heap by address. Returns the size of the private regions outside them. */
int64_t heaps__find(const struct process *process, const struct maps *maps, GArray *heaps);
/* False for the main heap if another allocator took the first bytes from brk(). */
bool heaps__starts_with_chunk(const struct process *process, const struct heap *heap);
/* Whether an address is in the heap, or in the room reserved for it. */
bool heaps__covers(const struct heap *heap, uint64_t address);
/* Whether the region is private memory that a program or an allocator has mapped. */
bool heaps__is_anonymous(const struct region *region);

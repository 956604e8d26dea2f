/* The allocators beside glibc's that one process has, and what each holds in a range of addresses.
 */
#pragma once

#include "inspect/alloc/tally.h"

struct foreign;

struct foreign *foreign__new(const struct process *process);
void foreign__free(struct foreign *foreign);

/* Looks in the libraries that are new. Returns whether there is any allocator to count. */
bool foreign__refresh(struct foreign *foreign, const struct maps *maps);
/* The runs of pages that start within TALLY_RANGE_BYTES from start. */
struct foreign_counts foreign__count(struct foreign *foreign, uint64_t start);
/* Whether one of the allocators has made the mapping that starts there. */
bool foreign__owns(const struct foreign *foreign, uint64_t address);

/* What is known about the layout of one address space, which tells what an address is part of. */
#pragma once

#include "inspect/alloc/census.h"

struct address_space {
	const struct process *process;
	struct maps *maps;
	/* The first is some seconds old, so what it has is not a new mapping. */
	struct maps *older[2];
	double rotated_s;
	struct census *census;
	GHashTable *rooms;   /* by region of maps */
	GArray *mounts;      /* struct tmpfs_mount */
	uint64_t pool_bytes; /* 0 without Python */
};

void address_space__init(struct address_space *space, const struct process *process);
/* Leaves it without maps, as it is while the job rests. It may be cleared again. */
void address_space__clear(struct address_space *space);
/* After the process's exit, it stays as it was last seen. */
void address_space__refresh(struct address_space *space);

/* The part of a mapping that is memory, and that no census counts under another name. */
uint64_t address_space__own_bytes(const struct address_space *space, uint64_t address,
                                  const struct block *mapping);
/* What a region of maps has yet to take; 0 if that is too little to matter. */
uint64_t address_space__room_bytes(const struct address_space *space, const struct region *region);

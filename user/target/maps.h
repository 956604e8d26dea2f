/* The regions of an address space, from /proc/PID/maps. */
#pragma once

#include "target/process.h"

struct region {
	uint64_t start, end;
	uint64_t file_offset;
	uint64_t device, inode;
	bool writable, executable, shared;
	const char *name; /* a path, "[heap]" and the like, or "" */
};

struct maps {
	GArray *regions; /* by address */
	char *text;
};

/* Takes the text over. Lines that make no sense are left out. */
struct maps *maps__parse(char *text);
/* Empty if the process is gone. */
struct maps *maps__read(const struct process *process);
void maps__free(struct maps *maps);

const struct region *maps__find(const struct maps *maps, uint64_t address);

/* The bytes of private anonymous memory in a range that are in RAM or in swap; large ones are
 * sampled. */
uint64_t maps__resident_bytes(const struct process *process, uint64_t start, uint64_t bytes);

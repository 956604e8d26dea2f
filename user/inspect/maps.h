/* The regions of an address space, from /proc/PID/maps. */
#pragma once

#include "inspect/process.h"

struct region {
	uint64_t start, end;
	uint64_t file_offset;
	uint64_t device, inode;
	bool writable, executable, shared;
	bool is_program;  /* it maps the program's file, and not a library's */
	const char *name; /* a path, "[heap]" and the like, or "" */
};

struct maps {
	GArray *regions; /* by address */
	char *text;
};

/* Takes the text over. Lines that make no sense are left out. */
struct maps *maps__parse(char *text);
/* Sets is_program, given where the heap starts. */
void maps__mark_program(struct maps *maps, uint64_t start_brk);
/* Empty if the process is gone. */
struct maps *maps__read(const struct process *process);
/* Only the executable regions, which take far less room to keep. */
struct maps *maps__read_code(const struct process *process);
void maps__free(struct maps *maps);

/* A region's name in /proc/PID/map_files. */
struct region_range {
	char text[48];
};

struct region_range maps__range(const struct region *region);
const struct region *maps__find(const struct maps *maps, uint64_t address);

/* The bytes of a range that are private, and in RAM or in swap. A large range is sampled. */
uint64_t maps__resident_bytes(const struct process *process, uint64_t start, uint64_t bytes);

#define PAGEMAP_PRESENT        (1ULL << 63)
#define PAGEMAP_SWAPPED        (1ULL << 62)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)
#define PAGEMAP_EXCLUSIVE      (1ULL << 56)
#define PAGEMAP_FRAME          ((1ULL << 55) - 1)

/* Fills in one entry for each page from address on; those that cannot be read are 0. */
void maps__read_pages(const struct process *process, uint64_t address, uint64_t *entries,
                      size_t pages);

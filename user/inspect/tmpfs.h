/* The files that live in memory: tmpfs, POSIX and System V segments, and memfds. */
#pragma once

#include "inspect/maps.h"
#include "model/limit.h"

struct tmpfs_mount {
	uint64_t device;  /* as in struct region */
	const char *path; /* interned */
	int64_t used_bytes;
	struct limit limit;
};

/* Does what a confined process could not do later. */
void tmpfs__prepare(void);

/* The struct tmpfs_mount that a process sees, each file system once. */
GArray *tmpfs__mounts(const struct process *process);
bool tmpfs__holds(const GArray *mounts, uint64_t device);

/* What some processes have mapped or open. Each file counts once. */
struct tmpfs_use {
	int64_t nameless_bytes; /* in anonymous shared mappings, such as CUDA pins */
	GHashTable *seen;       /* the files that have been counted */
	int64_t bytes;
	int64_t mounted_bytes; /* the part that the mounts count too */
};

/* Returns the number of the process's descriptors. */
int tmpfs__add_process(struct tmpfs_use *use, const GArray *mounts, const struct process *process,
                       const struct maps *maps);

/* sizes has an inode_key() for each file. Those that still exist get the memory that they take. */
void tmpfs__find_sizes(const GArray *mounts, const struct process *process, GHashTable *sizes);
/* The memory that the file behind a region takes, up to the region's size. */
uint64_t tmpfs__region_bytes(const struct process *process, const struct region *region);

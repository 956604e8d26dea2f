/* The processes of a job, as they come, exec and go. */
#pragma once

#include "inspect/proc_counters.h"
#include "session/tracee.h"

/* In one job. As many slots again stay free, so that each rests between two processes. */
#define MOST_TRACEES 128

/* One process. Its memory is counted even when there is no room for its probes. */
struct job_process {
	struct process *process;
	struct tracee *tracee; /* or NULL */
	int children;

	/* job_totals.c maintains these. */
	struct proc_counters counters;
	bool is_counted;
	int64_t shared_bytes; /* with its relatives, after a fork */
	int64_t lazy_free_bytes;
	int64_t rolled_up_bytes; /* its anonymous bytes when lazy_free_bytes was read */
	int descriptors;
	GHashTable *mapped_files;
	int64_t looked_at_file_bytes;
	const char *cached_file;
};

struct process_tree {
	struct tracer *tracer;
	const char *cgroup; /* descendants outside this folder are left alone; or NULL */
	uid_t owner;        /* only this user's processes are looked into, unless it is root */
	bool is_exact, is_resting;
	struct code code;
	uint32_t job;
	GPtrArray *processes, *tracees; /* the root first */
	GHashTable *candidates;         /* pids that were seen once */
	uint64_t dropped[DROP_KINDS];   /* by processes that have gone */
	uint32_t uncounted;
	bool has_ended;
};

/* Takes the root over, for which a slot must be free. The caller sets the fields above code. */
void process_tree__init(struct process_tree *tree, struct process *root);
void process_tree__clear(struct process_tree *tree);

/* When the root has ended, it is kept, so that what it left can still be read. */
void process_tree__update(struct process_tree *tree);
void process_tree__set_resting(struct process_tree *tree, bool is_resting);
/* Shares the job's room in the kernel's tables out among its processes. */
void process_tree__limit_entries(const struct process_tree *tree, int64_t most_entries);

const struct process *process_tree__root(const struct process_tree *tree);
struct tracee *process_tree__find(const struct process_tree *tree, uint32_t generation);
void process_tree__count_drops(const struct process_tree *tree, struct expenses *expenses);

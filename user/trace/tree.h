/* The processes of a job, as they come, exec and go. */
#pragma once

#include "target/ledger.h"
#include "trace/tracee.h"

/* One process. Its memory is counted even when there is no room for its probes. */
struct kin {
	struct process *process;
	struct tracee *tracee; /* or NULL */
	int children;

	/* These are the books' to keep. */
	struct ledger ledger;
	bool is_booked;
	int64_t shared_bytes; /* with its relatives, after a fork */
	int descriptors;
	GHashTable *mapped_files;
	int64_t looked_at_file_bytes;
	const char *cached_file;
};

struct tree {
	struct toolkit *toolkit;
	bool is_exact;
	uint32_t job;
	GPtrArray *kin, *tracees;     /* the root first */
	GHashTable *candidates;       /* pids that were seen once */
	uint64_t dropped[DROP_KINDS]; /* by processes that have gone */
	uint32_t uncounted;
	bool has_ended;
};

/* Takes the root over. */
void tree__init(struct tree *tree, struct toolkit *toolkit, struct process *root, bool is_exact);
void tree__clear(struct tree *tree);

/* When the root has ended, it is kept, so that what it left can still be read. */
void tree__update(struct tree *tree);
const struct process *tree__root(const struct tree *tree);
struct tracee *tree__find(const struct tree *tree, uint32_t generation);
void tree__count_drops(const struct tree *tree, struct expenses *expenses);

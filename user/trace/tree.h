/* The processes of a job, as they come, exec and go. */
#pragma once

#include "trace/tracee.h"

struct tree {
	struct toolkit *toolkit;
	bool is_exact;
	GPtrArray *tracees;           /* the root first */
	GArray *candidates;           /* pids of children that were seen once */
	uint64_t dropped[DROP_KINDS]; /* by processes that have gone */
	uint32_t untraced;
	bool has_ended;
};

/* Takes the root over. */
void tree__init(struct tree *tree, struct toolkit *toolkit, struct process *root, bool is_exact);
void tree__clear(struct tree *tree);

/* When the root has ended, its tracee is kept, so that what it left can still be read. */
void tree__update(struct tree *tree);
struct tracee *tree__root(const struct tree *tree);
struct tracee *tree__find(const struct tree *tree, uint32_t generation);
void tree__count_drops(const struct tree *tree, struct expenses *expenses);

/* Shares each rising leaf out among stacks. The totals give the rates; the stacks, only the shares.
 */
#pragma once

#include "analysis/accounts.h"

/* One stack's part of one leaf. */
struct share {
	const struct leaf *leaf;
	const struct process_sample *process;
	const struct stack_usage *usage; /* NULL for growth whose stack is not known */
	uint32_t account;
	enum kind kind;
	double bytes_per_s;
	bool is_estimated;
	/* Without probes: live memory, of which one holder keeps some in every space. */
	bool is_pooled;
	const struct holder *holder; /* or NULL */
};

/*
 * Returns struct share, which point into the tree and the samples. attributions has an item for
 * each process of the latest sample, and learns which growth has found a stack and which has not.
 */
GArray *blame__share_out(const struct timeline *timeline, const struct account_tree *tree,
                         struct attribution *attributions);
/* The sum of a leaf's shares. */
double blame__leaf_bytes_per_s(const GArray *shares, const struct leaf *leaf);

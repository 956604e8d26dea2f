/* Turns chosen nodes of a tree into holders. */
#pragma once

#include "inspect/python/tree.h"

struct choice {
	uint32_t node; /* the one that names it */
	struct holder holder;
};

/*
 * Fills in all of each struct choice's holder but its gpu, bytes and rates. numbers has an entry
 * for each node: 1 more than the index of the choice that it belongs to, or 0 for its parent's.
 * The entries are overwritten.
 */
void describe__choices(struct tree *tree, GArray *choices, uint32_t *numbers);

/* Visits objects in order of their paths' cost, and enters them in the tree. */
#pragma once

#include "inspect/python/extensions.h"
#include "inspect/python/frontier.h"

struct traversal;

struct traversal *traversal__new(struct tree *tree, uint64_t most_objects);
void traversal__free(struct traversal *traversal);

/* Notes a reference. The visit's cost is that of the whole path. */
void traversal__offer(struct traversal *traversal, struct visit visit);
/* The same for a root, which always waits for its turn. */
void traversal__offer_root(struct traversal *traversal, const struct visit *visit);
/* Offers the variables of a running frame, which has that node. */
void traversal__offer_frame(struct traversal *traversal, uint64_t frame, uint32_t node, int cost);

/* Each does a bounded amount of work, and returns false when it has none left. */
bool traversal__step_objects(struct traversal *traversal);
bool traversal__step_native(struct traversal *traversal);

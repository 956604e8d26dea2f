/* Without probes there are no stacks, and the holders that grow share the leaves out instead. */
#pragma once

#include "analysis/blame.h"

/* As blame__share_out(). */
GArray *holder_shares__of(const struct timeline *timeline, const struct account_tree *tree,
                          struct attribution *attributions);

/* Processes that pile up, by their command. */
#pragma once

#include "analysis/blame.h"

/* Adds a share for each pile, as far as the stacks of the job's own children have not explained it.
 */
void piles__share_out(const struct timeline *timeline, const struct account_tree *tree,
                      GArray *shares);
uint64_t piles__cause(const struct command_group *pile);
/* Gives the findings of processes their command, their count and advice that names both. */
void piles__describe(const struct account_tree *tree, struct report *report);

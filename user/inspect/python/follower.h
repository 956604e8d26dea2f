/* Keeps track of one process's growing holders between walks, by reading only their lengths. */
#pragma once

#include "inspect/python/tree.h"

struct follower;

struct follower *follower__new(void);
void follower__free(struct follower *follower);

/* Takes in a finished walk, which read the user's objects at that time. */
void follower__add_walk(struct follower *follower, struct tree *tree, double at_s);
/* Reads their lengths, and appends a struct holder for each that is still growing. */
void follower__read(struct follower *follower, const struct python_target *target, double at_s,
                    GArray *holders);

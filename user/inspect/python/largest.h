/* Divides a tree into the largest holders, at the level where a person would name them. */
#pragma once

#include "inspect/python/tree.h"

/* It lists at most that many holders of each resource. GPUs have the process's own numbers. */
struct inventory *largest__inventory(struct tree *tree, size_t most_holders);

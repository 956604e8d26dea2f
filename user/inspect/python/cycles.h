/*
 * Finds garbage as the collector would: among the objects that the walk did not reach, those whose
 * references all come from each other. That is a proof, so it holds after a walk that sampled.
 */
#pragma once

#include "inspect/python/tree.h"

struct cycles;

struct garbage {
	uint64_t address;
	float weight;
};

struct cycles *cycles__new(struct tree *tree);
void cycles__free(struct cycles *cycles);

/* Does a bounded amount of work. Returns false when it is over. */
bool cycles__step(struct cycles *cycles);
/* Returns the struct garbage from which all of it can be reached, and names its types in the tree.
 */
GArray *cycles__garbage(struct cycles *cycles);

/* Finds the process, the line and the holder of a jump. */
#pragma once

#include "model/sample.h"

/* Sets pid and stack, for a jump between the sample at that index and the latest one. */
void jump_blame__find_line(const GPtrArray *history, size_t before, struct jump *jump);
/* For those of the sample's jumps that a walk has followed. */
void jump_blame__find_holders(const struct sample *sample);
/* Whether they are one, or have the same line or else the same holder. */
bool jump_blame__are_related(const struct jump *a, const struct jump *b);

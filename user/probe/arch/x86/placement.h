/* Chooses the instruction for a probe. One that the kernel emulates costs one trap instead of two.
 */
#pragma once

#include "base/base.h"

struct placement {
	size_t offset; /* from the function's start */
	bool is_emulated;
};

/*
 * Finds an emulated instruction that every call passes exactly once, with the stack pointer and
 * the first four arguments as they were at the entry. Failing that, it is the entry.
 */
struct placement placement__choose(const uint8_t *code, size_t bytes);

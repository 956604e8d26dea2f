/* What every fuzzer needs. */
#pragma once

#include <string.h>

#include "base/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room);

/* The input as a string. The caller frees it. */
static inline char *as_text(const uint8_t *data, size_t bytes)
{
	return memcpy(g_malloc0(bytes + 1), data, bytes);
}

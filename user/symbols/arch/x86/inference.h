/* Infers an unwind rule from the instructions, for code such as MKL's kernels that has no CFI. */
#pragma once

#include "base/base.h"
#include "probe_abi.h"

/* code is one whole function. The status is UNWIND_CUT unless all paths to the offset agree. */
struct unwind_rule inference__rule(const uint8_t *code, size_t bytes, size_t offset);

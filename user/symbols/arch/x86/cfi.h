/* Turns a module's call frame information into the rule that the unwinder follows. */
#pragma once

#include "probe_abi.h"
#include "symbols/module.h"

/* Where there is none, the rule is inferred. If there can be no rule, its status is UNWIND_CUT. */
struct unwind_rule cfi__rule(struct module *module, uint64_t address);

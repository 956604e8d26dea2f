/* Names native addresses: the function, and file, line and inlined calls where there is DWARF. */
#pragma once

#include "model/stack.h"
#include "symbols/module.h"

struct symbols;

struct symbols *symbols__new(void);
void symbols__free(struct symbols *symbols);

/* Returns one struct frame or more, innermost first, with interned strings. module may be NULL. */
GArray *symbols__frames(struct symbols *symbols, struct module *module, uint64_t address);
/* Demangled and interned. NULL stays NULL. */
const char *symbols__readable_name(const char *symbol);

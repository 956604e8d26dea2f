/* Finds the `ret` instructions through which a function can return. */
#pragma once

#include "symbols/module.h"

/*
 * Follows direct jumps, also into other functions. Returns the addresses as uint64_t. An exit
 * behind an indirect jump is not found.
 */
GArray *exits__find(struct module *module, uint64_t entry);

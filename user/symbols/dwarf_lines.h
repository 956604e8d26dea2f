/*
 * A compilation unit's line table, copied out of libdw. libdw's own form is over ten times as
 * large, and is only freed with the whole Dwarf.
 */
#pragma once

#include <elfutils/libdw.h>

#include "base/base.h"

struct dwarf_lines;

/* It is empty if the unit has no readable table, and outlives the unit's Dwarf. */
struct dwarf_lines *dwarf_lines__copy(Dwarf_Die *unit);
void dwarf_lines__free(struct dwarf_lines *lines);

/* File names are interned full paths, or NULL. */
bool dwarf_lines__find(const struct dwarf_lines *lines, uint64_t address, const char **file,
                       int *line);
const char *dwarf_lines__file(const struct dwarf_lines *lines, uint64_t index);

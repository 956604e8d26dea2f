/* A notebook's cells have no files, so this reads their numbers and text from IPython's objects. */
#pragma once

#include "symbols/python_layout.h"

/*
 * Returns the N of In[N] for the cell with that file name, or 0. What it reads is remembered, for
 * when the kernel has died.
 */
uint64_t notebook__read_cell(const struct process *process, const struct python_runtime *runtime,
                             const char *file);
/* The text of a cell that has been read, or NULL. It is valid until the next is read. */
const char *notebook__source(const char *file);

/* Reads the names and lines of the target's Python code objects. */
#pragma once

#include "model/stack.h"
#include "symbols/python_layout.h"

/*
 * Fills in frame, with interned strings. Returns false if the object is no longer the one that the
 * kernel saw.
 */
bool python_code__resolve(const struct process *process, const struct python_runtime *runtime,
                          const struct python_frame *seen, struct frame *frame);

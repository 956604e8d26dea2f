/* Fetches one line of the target's source code. */
#pragma once

#include "inspect/process.h"

/*
 * Returns the line without its indentation, or NULL if the file cannot be read or has changed
 * since the process started. The caller frees it.
 */
char *source__line(const struct process *process, const char *path, int line);

/* `memtrace -p PID` and `memtrace -- COMMAND`: traces one job, and reports until its end. */
#pragma once

#include "cli/options.h"

/* Prints its own errors, and returns the exit status. */
int attach__run(const struct options *options);

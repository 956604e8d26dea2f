/* `memtrace -p PID`: traces one job, and prints its reports until the end. */
#pragma once

#include "cli/options.h"

int attach__run(const struct options *options, struct error *error);

/* `memtrace report FILE`: the same analysis, on a recording. */
#pragma once

#include "cli/options.h"

/* *status is the leak test's. */
int replay__run(const struct options *options, int *status, struct error *error);

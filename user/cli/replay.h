/* `memtrace report FILE`: the same analysis, on a recording. */
#pragma once

#include "cli/options.h"

int replay__run(const struct options *options, struct error *error);

/* Measures what a probe costs on this machine, by probing memtrace itself. */
#pragma once

#include "privileged/kernel.h"
#include "probe/price.h"

int calibration__run(struct kernel *kernel, struct prices *prices, struct error *error);

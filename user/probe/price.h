/* Measures what a probe costs on this machine, by probing memtrace itself. */
#pragma once

#include "probe/kernel.h"

/* What the target loses, per hit. */
struct prices {
	double emulated_s, stepped_s, return_s;
};

int price__measure(struct kernel *kernel, struct modules *modules, struct prices *prices,
                   struct error *error);

double price__of_usage(const struct prices *prices, size_t row, bool is_stepped,
                       const struct probe_usage *usage);

/* Turns the probes' hits into the time that they have cost the target. */
#pragma once

#include "probe/functions.h"

/* What the target loses, per hit. */
struct prices {
	double emulated_s, stepped_s, return_s;
};

double price__of_usage(const struct prices *prices, size_t row, bool is_stepped,
                       const struct probe_usage *usage);

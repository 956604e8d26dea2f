/* Reads the kernel's totals per stack, for the families whose probes stay on. */
#pragma once

#include "probe/probes.h"
#include "stack/resolver.h"
#include "target/census.h"

struct tracked_source {
	const struct process *process;
	const struct probes *probes;
	struct resolver *resolver;
	const struct census *census;
	bool has_heap, has_mappings;
};

/* Appends struct holding, and normalizes them. */
void tracked__to_holdings(const struct tracked_source *source, GArray *holdings);

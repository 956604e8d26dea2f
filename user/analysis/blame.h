/* Shares one process's growth out among stacks. The totals give the rates; the stacks, only the
 * shares. */
#pragma once

#include "analysis/growth.h"

/* One stack's part of the growth of one size class. */
struct share {
	const struct holding *holding;
	const struct rise *rise;
	double bytes_per_s, gained_bytes;
	bool is_estimated;
};

struct blame {
	GArray *shares;
	/* Growth that no stack accounts for. A band's rest is spread over its classes. */
	double missing_bytes_per_s[SIZE_CLASSES];
};

/* The result points into the history and the growth. */
void blame__assign(const GPtrArray *history, const struct process_sample *process,
                   const struct growth *growth, struct blame *blame);

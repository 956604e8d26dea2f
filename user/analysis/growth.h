/* Finds which block sizes grow in one process, from its censuses. */
#pragma once

#include "analysis/trend.h"
#include "record/sample.h"

/* Mappings, and small, medium and large blocks. */
#define BANDS 4

struct rise {
	struct trend trend;
	double gained_bytes; /* since the first census */
	double spark[SPARK_POINTS];
};

struct growth {
	struct rise classes[SIZE_CLASSES];
	/* The sum of each band's other classes: blocks of ever-different sizes show only there. */
	struct rise rests[BANDS];
	struct rise free; /* what the allocator keeps */
	double shrinking_bytes_per_s;
	double observed_s;
};

void growth__find(const GPtrArray *history, uint32_t generation, struct growth *growth);
int growth__band(size_t size_class);

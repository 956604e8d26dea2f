/* Finds which accounts grow, in one process or in what a job's processes have in common. */
#pragma once

#include "analysis/trend.h"
#include "model/sample.h"

/* Small, medium and large chunks. */
#define BANDS 3

struct rise {
	struct trend trend;
	double gained_bytes; /* since the first reading */
	double spark[SPARK_POINTS];
};

struct growth {
	struct rise accounts[ACCOUNTS];
	/* The sum of each band's other classes: blocks of ever-different sizes show only there. */
	struct rise rests[BANDS];
	struct rise free;     /* what glibc keeps */
	struct rise heap;     /* the drift of its whole size, which need not be a sure rise */
	bool has_drift_ended; /* it was a step, in the earlier half of its span */
	bool is_drift_sure;   /* it is neither noise nor one step, however uneven its pace */
	/* The sizes that have gained much over the last few censuses, be that a trend or not. */
	bool is_moving[SIZE_CLASSES];
	double shrinking_bytes_per_s;
	double swing_bytes; /* the deepest recent falls of the used and of the free chunks */
	double observed_s, least_span_s;
};

/* Generation 0 stands for the job's own readings. */
void growth__find(const GPtrArray *history, uint32_t generation, double least_span_s,
                  struct growth *growth);
/* A rise of at least that span, or none. The shortest spans are those of haste. */
struct trend growth__trend(const struct point *points, size_t count, double least_rise_bytes,
                           double least_span_s);
/* An account's readings over time, as struct point. */
GArray *growth__series(const GPtrArray *history, uint32_t generation, uint32_t account);
/* The job's host memory over time, with a point for each sample. */
GArray *growth__host_series(const GPtrArray *history);

/* Returns -1 for an account that is not of chunks. */
int growth__band(size_t account);

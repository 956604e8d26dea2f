/* Tells growth from noise, cycles and single steps in a series of byte counts. */
#pragma once

#include "base/base.h"

#define TREND_LEAST_POINTS 8
/* No growth is reported on less, so that no cycle of a few seconds can pass for it. */
#define TREND_LEAST_SPAN_S 9.0
/* From here on it is worth opening a window. */
#define TREND_SUSPECT_SPAN_S 5.0
/* Near the limit, and after an OOM kill, this much has to do. */
#define TREND_HASTY_SPAN_S 1.0
/* Without a trend, rates are taken over this long. */
#define DEFAULT_SPAN_S 30.0
#define SPARK_POINTS   8

struct point {
	double at_s, bytes;
};

struct trend {
	bool is_rising;     /* all through the span, and still */
	bool is_sharp;      /* the rise is far above the noise */
	double noise_bytes; /* the deepest fall within it */
	double span_s;      /* it ends at the last point */
	double bytes_per_s;
	/* It slows down at a pace that will end it, about this much higher. */
	bool levels_off;
	double remaining_bytes;
};

/* points are in order of time. A rise of less than least_rise_bytes within the span does not count.
 */
struct trend trend__find(const struct point *points, size_t count, double least_rise_bytes);
/* Near the limit, points may be few or far apart. Then a large rise in a straight line counts too.
 */
struct trend trend__find_in_haste(const struct point *points, size_t count,
                                  double least_rise_bytes);

/* The slope over the last span_s, whatever the shape. */
double trend__slope(const struct point *points, size_t count, double span_s);
/* The same for a level that jumps up and down. Each second counts alike, and so do near pairs. */
double trend__noisy_slope(const struct point *points, size_t count, double span_s);
/* The last span_s in a few levels from 0 to 1. */
void trend__spark(const struct point *points, size_t count, double span_s,
                  double levels[SPARK_POINTS]);

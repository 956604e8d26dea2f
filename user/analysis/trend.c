#include "analysis/trend.h"

#include <math.h>
#include <stdlib.h>

#define MOST_POINTS 48
/* Rates are taken over this long where possible, and over longer where that agrees. */
#define CURRENT_SPAN_S 28.0
#define SPAN_FACTOR    1.3
#define AGREEMENT      0.2
/* Each third of a span must have at least this part of the rise. */
#define THIRD_SHARE       0.15
#define LEAST_ORDERLINESS 4.5
/* A rise levels off if each third of it is at most this part of the one before. */
#define LEVELLING 0.65
/* Over a shorter span, a rise must also pass every level that was ever seen before it. */
#define LONG_SPAN_S 300.0
/* A span is at least this part of the time observed, up to 20 s. */
#define LEAST_SPAN_SHARE 0.6
/* A few points count as a rise if it is this large, and they stray by less than this part of it. */
#define LEAST_STRAIGHT_BYTES (8 * MIB)
#define MOST_STRAYING        0.15

struct series {
	struct point points[MOST_POINTS];
	size_t count;
};

struct third {
	double low, middle, high, deepest_fall;
};

static double quantile(double *values, size_t count, double share)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return values[(size_t)(share * (double)(count - 1))];
}

static size_t span_start(const struct point *points, size_t count, double span_s)
{
	size_t first = count - 1;

	while (first && points[count - 1].at_s - points[first].at_s < span_s)
		first--;
	return first;
}

static struct point middle_point(const struct point *points, size_t count)
{
	g_autofree double *values = g_new(double, count);

	for (size_t i = 0; i < count; i++)
		values[i] = points[i].bytes;
	return (struct point){points[(count - 1) / 2].at_s, quantile(values, count, 0.5)};
}

/* Old samples are sparser than new ones, so crowded stretches are reduced to their median. */
static void resample(const struct point *points, size_t count, struct series *series)
{
	double width_s = (points[count - 1].at_s - points[0].at_s) / (MOST_POINTS - 1.5);

	series->count = 0;
	for (size_t first = 0, end; first < count && series->count < MOST_POINTS; first = end) {
		for (end = first + 1; count > MOST_POINTS && end < count &&
		                      points[end].at_s - points[first].at_s < width_s;)
			end++;
		series->points[series->count++] =
			end - first == 1 ? points[first]
					 : middle_point(points + first, end - first);
	}
}

/* Theil and Sen's estimate, over the pairs that are further apart than a share of the span. */
static double median_slope(const struct series *series, double gap_share)
{
	const struct point *points = series->points;
	double slopes[MOST_POINTS * MOST_POINTS / 2];
	double least_gap_s =
		series->count ? (points[series->count - 1].at_s - points[0].at_s) * gap_share : 0;
	size_t count = 0;

	for (size_t i = 0; i < series->count; i++)
		for (size_t j = i + 1; j < series->count; j++)
			if (points[j].at_s - points[i].at_s > least_gap_s)
				slopes[count++] = (points[j].bytes - points[i].bytes) /
				                  (points[j].at_s - points[i].at_s);
	return count ? quantile(slopes, count, 0.5) : 0;
}

/* Its pairs are far enough apart to straddle a step. */
static double slope_of(const struct series *series)
{
	return median_slope(series, 0.25);
}

static double deepest_fall(const double *values, size_t count)
{
	double high = -INFINITY, deepest = 0;

	for (size_t i = 0; i < count; i++) {
		high = fmax(high, values[i]);
		deepest = fmax(deepest, high - values[i]);
	}
	return deepest;
}

static bool split(const struct series *series, const double *values, struct third thirds[3])
{
	double start_s = series->points[0].at_s,
	       span_s = series->points[series->count - 1].at_s - start_s;
	size_t at = 0;

	for (int i = 0; i < 3; i++) {
		double own[MOST_POINTS];
		size_t count = 0;

		while (at < series->count &&
		       (i == 2 || series->points[at].at_s < start_s + span_s * (i + 1) / 3))
			own[count++] = values[at++];
		if (count < 2)
			return false;
		thirds[i].deepest_fall = deepest_fall(own, count);
		thirds[i].middle = quantile(own, count, 0.5);
		thirds[i].low = own[0];
		thirds[i].high = own[count - 1];
	}
	return true;
}

/* A transient block, or a census that skipped a stretch, moves single points. */
static void remove_spikes(const struct series *series, double *values)
{
	const struct point *points = series->points;

	for (size_t i = 0; i < series->count; i++) {
		values[i] = points[i].bytes;
		if (series->count >= 2 * (size_t)TREND_LEAST_POINTS && i && i + 1 < series->count)
			values[i] = CLAMP(values[i], fmin(points[i - 1].bytes, points[i + 1].bytes),
			                  fmax(points[i - 1].bytes, points[i + 1].bytes));
	}
}

/* Whether the wait for a new high is much longer than any before, and than noise explains. */
static bool has_stalled(const struct series *series, const double *values, double rise)
{
	double high = values[0], high_s = series->points[0].at_s, longest_wait_s = 0;
	double end_s = series->points[series->count - 1].at_s;

	for (size_t i = 1; i < series->count; i++) {
		if (values[i] < high + rise / 50)
			continue;
		longest_wait_s = fmax(longest_wait_s, series->points[i].at_s - high_s);
		high = values[i];
		high_s = series->points[i].at_s;
	}
	return end_s - high_s > fmax(2.5 * longest_wait_s, 5) &&
	       1.5 * rise * (end_s - high_s) / (end_s - series->points[0].at_s) >
	               deepest_fall(values, series->count);
}

/* Mann and Kendall's statistic: by how many standard deviations the points are in rising order. */
static double orderliness(const struct series *series)
{
	double count = (double)series->count, score = 0;

	for (size_t i = 0; i < series->count; i++)
		for (size_t j = i + 1; j < series->count; j++)
			score += COMPARE(series->points[j].bytes, series->points[i].bytes);
	return score / sqrt(count * (count - 1) * (2 * count + 5) / 18);
}

static double noise_of(const struct series *series)
{
	double values[MOST_POINTS];

	for (size_t i = 0; i < series->count; i++)
		values[i] = series->points[i].bytes;
	return deepest_fall(values, series->count);
}

/* Hundreds of series are judged every second, and some of them line up by chance. */
static bool climbs_cleanly(const struct series *series, const double *values, double rise)
{
	double needed = series->count < 16 ? 3 : series->count < 28 ? 2 : 1;

	return rise >= needed * deepest_fall(values, series->count) &&
	       (rise >= 3 * noise_of(series) || orderliness(series) >= LEAST_ORDERLINESS);
}

/* A sawtooth whose floor rises: every third has a whole tooth, and the rise is no accident of when
 * it was sampled. */
static bool climbs_in_teeth(const struct series *series, const double *values,
                            const struct third thirds[3], double rise)
{
	double steps[MOST_POINTS], tooth = deepest_fall(values, series->count);

	if (series->count < 28 || rise < tooth / 4)
		return false;
	for (size_t i = 1; i < series->count; i++)
		steps[i - 1] = series->points[i].bytes - series->points[i - 1].bytes;
	for (int i = 0; i < 3; i++)
		if (thirds[i].deepest_fall < tooth / 2 ||
		    (i && thirds[i].high <= thirds[i - 1].high))
			return false;
	return rise > 3.5 * quantile(steps, series->count - 1, 0.9);
}

/* The rising half of a long cycle goes no higher than the last one did. */
static bool passes_earlier_highs(const struct point *points, size_t first, double span_s,
                                 double level)
{
	for (size_t i = 0; i + 1 < first; i++) {
		bool is_forgotten =
			span_s >= LONG_SPAN_S && points[i].at_s < points[first].at_s - 2 * span_s;

		if (!is_forgotten && fmin(points[i].bytes, points[i + 1].bytes) > level)
			return false;
	}
	return true;
}

static struct trend judge(const struct point *points, size_t count, size_t first,
                          double least_rise_bytes)
{
	struct trend trend = {.span_s = points[count - 1].at_s - points[first].at_s};
	double values[MOST_POINTS], rise;
	struct third thirds[3];
	struct series series;

	resample(points + first, count - first, &series);
	remove_spikes(&series, values);
	if (series.count < TREND_LEAST_POINTS || !split(&series, values, thirds))
		return trend;
	rise = thirds[2].low - thirds[0].low;
	if (rise <= 0 || rise < least_rise_bytes ||
	    thirds[1].low - thirds[0].low < THIRD_SHARE * rise ||
	    thirds[2].low - thirds[1].low < THIRD_SHARE * rise ||
	    thirds[2].middle - thirds[1].middle < THIRD_SHARE * rise)
		return trend;
	if (has_stalled(&series, values, rise) || !(climbs_cleanly(&series, values, rise) ||
	                                            climbs_in_teeth(&series, values, thirds, rise)))
		return trend;
	trend.noise_bytes = noise_of(&series);
	trend.is_sharp = rise >= 6 * deepest_fall(values, series.count);
	trend.bytes_per_s = slope_of(&series);
	trend.is_rising = trend.bytes_per_s > 0 && passes_earlier_highs(points, first, trend.span_s,
	                                                                thirds[2].high - rise / 3);
	return trend;
}

/* Returns what is left to gain if the span shows a cache that is warming up, and otherwise -1. */
static double remaining_bytes(const struct point *points, size_t count, size_t first)
{
	double start_s = points[first].at_s, span_s = points[count - 1].at_s - start_s, rates[3],
	       ratio;
	struct series series;

	for (int i = 0; i < 3; i++) {
		size_t end = first;

		while (end < count && points[end].at_s <= start_s + span_s * (i + 1) / 3)
			end++;
		if (end < first + 4)
			return -1;
		resample(points + first, end - first, &series);
		rates[i] = slope_of(&series);
		first = end - 1;
		/* Steps have no slope of their own, and noise has any. */
		if (orderliness(&series) < 2 || (i && rates[i] > LEVELLING * rates[i - 1]))
			return -1;
	}
	ratio = rates[2] / rates[1];
	return ratio > 0 ? rates[2] * span_s / 3 * ratio / (1 - ratio) : -1;
}

static void check_levelling(const struct point *points, size_t count, struct trend *trend)
{
	for (size_t first = count; first && !trend->levels_off;) {
		double span_s =
			first == count
				? trend->span_s
				: SPAN_FACTOR * (points[count - 1].at_s - points[first].at_s);

		first = span_start(points, count, span_s);
		trend->remaining_bytes = remaining_bytes(points, count, first);
		trend->levels_off = trend->remaining_bytes >= 0;
	}
}

static bool could_rise(const struct point *points, size_t count, double least_rise_bytes)
{
	for (size_t i = 0; i < count; i++)
		if (points[count - 1].bytes > points[i].bytes &&
		    points[count - 1].bytes - points[i].bytes >= least_rise_bytes)
			return true;
	return false;
}

struct trend trend__find(const struct point *points, size_t count, double least_rise_bytes)
{
	struct trend best = {0};
	double span_s, current_per_s = 0;
	size_t first = count;

	if (count < TREND_LEAST_POINTS ||
	    points[count - 1].at_s - points[0].at_s < TREND_HASTY_SPAN_S ||
	    !could_rise(points, count, least_rise_bytes))
		return best;
	/* The longer a job has been seen not to grow, the more it takes to say that it does. */
	span_s = CLAMP(LEAST_SPAN_SHARE * (points[count - 1].at_s - points[0].at_s),
	               TREND_LEAST_SPAN_S, 20);
	while (first) {
		struct trend trend;

		first = span_start(points, count, span_s);
		trend = judge(points, count, first, least_rise_bytes);
		span_s = trend.span_s * SPAN_FACTOR;
		if (!trend.is_rising)
			continue;
		if (current_per_s && fabs(trend.bytes_per_s / current_per_s - 1) > AGREEMENT)
			break;
		if (!current_per_s && trend.is_sharp && trend.span_s >= CURRENT_SPAN_S)
			current_per_s = trend.bytes_per_s;
		best = trend;
	}
	if (best.is_rising)
		check_levelling(points, count, &best);
	return best;
}

/* A single step is on the line too, unless some point is well away from both ends. */
static bool is_straight(const struct point *points, size_t count, double least_rise_bytes)
{
	double span_s = points[count - 1].at_s - points[0].at_s,
	       rise = points[count - 1].bytes - points[0].bytes;
	bool has_middle = false;

	if (rise < least_rise_bytes)
		return false;
	for (size_t i = 1; i + 1 < count; i++) {
		double part = (points[i].at_s - points[0].at_s) / span_s;

		if (fabs((points[i].bytes - points[0].bytes) / rise - part) > MOST_STRAYING)
			return false;
		has_middle |= fmin(part, 1 - part) > MOST_STRAYING;
	}
	return has_middle;
}

struct trend trend__find_in_haste(const struct point *points, size_t count, double least_rise_bytes)
{
	struct trend trend = trend__find(points, count, least_rise_bytes);

	for (size_t first = 0; !trend.is_rising && count <= MOST_POINTS && first + 2 < count;
	     first++) {
		const struct point *last = &points[count - 1];
		double span_s = last->at_s - points[first].at_s;

		if (span_s <
		    fmax(LEAST_SPAN_SHARE * (last->at_s - points[0].at_s), TREND_HASTY_SPAN_S))
			break;
		if (is_straight(points + first, count - first,
		                fmax(least_rise_bytes, LEAST_STRAIGHT_BYTES)) &&
		    passes_earlier_highs(points, first, span_s, last->bytes))
			trend = (struct trend){.is_rising = true,
			                       .span_s = span_s,
			                       .bytes_per_s = trend__slope(points, count, span_s)};
	}
	return trend;
}

double trend__slope(const struct point *points, size_t count, double span_s)
{
	struct series series;
	size_t first;

	if (count < 2)
		return 0;
	first = span_start(points, count, span_s);
	resample(points + first, count - first, &series);
	return slope_of(&series);
}

double trend__noisy_slope(const struct point *points, size_t count, double span_s)
{
	struct series even = {.count = MOST_POINTS};
	size_t at = 0;

	if (count < TREND_LEAST_POINTS)
		return trend__slope(points, count, span_s);

	span_s = fmin(span_s, points[count - 1].at_s - points[0].at_s);
	for (size_t i = 0, last = even.count - 1; i <= last; i++) {
		double at_s = points[count - 1].at_s - span_s * (double)(last - i) / (double)last,
		       part;

		while (at + 2 < count && points[at + 1].at_s < at_s)
			at++;
		part = (at_s - points[at].at_s) / fmax(points[at + 1].at_s - points[at].at_s, 1e-9);
		even.points[i] = (struct point){
			at_s, points[at].bytes + part * (points[at + 1].bytes - points[at].bytes)};
	}
	return median_slope(&even, 0);
}

void trend__spark(const struct point *points, size_t count, double span_s,
                  double levels[SPARK_POINTS])
{
	double low = INFINITY, high = -INFINITY;

	for (int i = 0; i < SPARK_POINTS; i++) {
		levels[i] = points[span_start(points, count,
		                              span_s * (SPARK_POINTS - 1 - i) / (SPARK_POINTS - 1))]
		                    .bytes;
		low = fmin(low, levels[i]);
		high = fmax(high, levels[i]);
	}
	for (int i = 0; i < SPARK_POINTS; i++)
		levels[i] = high > low ? (levels[i] - low) / (high - low) : 0;
}

#include "analysis/growth.h"

#include <math.h>

#include "model/history.h"

#define LEAST_CLASS_RISE_BYTES  1024
#define LEAST_REST_RISE_BYTES   (256 * KIB)
#define LEAST_PYTHON_RISE_BYTES (256 * KIB)
#define MOVING_CENSUSES         8
#define LONGEST_FLOOR_RUN       8
#define STAIRS                  3
#define LATE_SHARE              0.1
#define LEAST_STALE_S           60

int growth__band(size_t account)
{
	if (!account_is_chunks(account))
		return -1;
	return account < LINEAR_CLASSES ? 0 : size_class_min_bytes(account) < 65536 ? 1 : 2;
}

struct trend growth__trend(const struct point *points, size_t count, double least_rise_bytes,
                           double least_span_s)
{
	struct trend trend = least_span_s <= TREND_HASTY_SPAN_S
	                             ? trend__find_in_haste(points, count, least_rise_bytes)
	                             : trend__find(points, count, least_rise_bytes);

	return trend.span_s < least_span_s ? (struct trend){0} : trend;
}

static struct rise rise_of(const struct growth *growth, const struct point *points, size_t count,
                           double least_rise_bytes)
{
	struct rise rise = {
		.trend = growth__trend(points, count, least_rise_bytes, growth->least_span_s)};

	if (!count || !rise.trend.is_rising)
		return (struct rise){0};
	rise.gained_bytes = fmax(points[count - 1].bytes - points[0].bytes, 0);
	trend__spark(points, count, rise.trend.span_s, rise.spark);
	return rise;
}

struct censuses {
	size_t count;
	const struct heap_counts **heaps;
	struct point *points;
};

static void find_classes(const struct censuses *all, struct growth *growth)
{
	for (size_t index = 0; index < SIZE_CLASSES; index++) {
		/* More than one block, since classes are an eighth wide. */
		double least =
			fmax(1.5 * (double)size_class_min_bytes(index), LEAST_CLASS_RISE_BYTES);

		for (size_t i = 0; i < all->count; i++)
			all->points[i].bytes = (double)all->heaps[i]->used_bytes[index];
		growth->accounts[index] = rise_of(growth, all->points, all->count, least);
		if (growth->accounts[index].trend.is_rising)
			continue;
		for (size_t i = 0; i < all->count; i++)
			all->points[i].bytes *= -1;
		growth->shrinking_bytes_per_s +=
			rise_of(growth, all->points, all->count, least).trend.bytes_per_s;
	}
}

static void find_rests(const struct censuses *all, struct growth *growth)
{
	for (int band = 0; band < BANDS; band++) {
		for (size_t i = 0; i < all->count; i++)
			all->points[i].bytes = 0;
		for (size_t index = 0; index < SIZE_CLASSES; index++) {
			if (growth__band(index) != band || growth->accounts[index].trend.is_rising)
				continue;
			for (size_t i = 0; i < all->count; i++)
				all->points[i].bytes += (double)all->heaps[i]->used_bytes[index];
		}
		growth->rests[band] =
			rise_of(growth, all->points, all->count, LEAST_REST_RISE_BYTES);
	}
}

/* Takes the points that are the lowest of some so many in a row. Returns how many. */
static size_t find_floors(const struct point *points, size_t count, size_t run,
                          struct point *floors)
{
	size_t found = 0;

	for (size_t first = 0; first + run <= count; first++) {
		const struct point *lowest = &points[first];

		for (size_t i = first; i < first + run; i++)
			lowest = points[i].bytes < lowest->bytes ? &points[i] : lowest;
		if (!found || lowest->at_s > floors[found - 1].at_s)
			floors[found++] = *lowest;
	}
	return found;
}

/* A block that is being replaced is there twice. A rise of mappings counts only with its stacks. */
static void find_mapped_floor(const struct censuses *all, struct growth *growth)
{
	g_autofree struct point *floors = g_new(struct point, all->count);
	struct rise *best = &growth->accounts[MAPPED_CLASS];

	for (size_t i = 0; i < all->count; i++)
		all->points[i].bytes = (double)all->heaps[i]->used_bytes[MAPPED_CLASS];
	for (size_t run = 2; run <= LONGEST_FLOOR_RUN && !best->trend.is_sharp; run++) {
		struct rise rise = rise_of(growth, floors,
		                           find_floors(all->points, all->count, run, floors), MIB);

		if (rise.trend.is_rising && (!best->trend.is_rising || rise.trend.is_sharp ||
		                             rise.trend.bytes_per_s < best->trend.bytes_per_s))
			*best = rise;
	}
}

static int64_t chunk_bytes(const struct heap_counts *heap)
{
	int64_t bytes = 0;

	for (size_t index = MAPPED_CLASS + 1; index < SIZE_CLASSES; index++)
		bytes += heap->used_bytes[index];
	return bytes;
}

/* Many small steps, of which one is recent, that add up to far more than the heap's swings. */
static bool is_staircase(const struct censuses *all, const struct growth *growth)
{
	double now = all->points[all->count - 1].at_s, span_s = growth->heap.trend.span_s;
	double high = all->points[0].bytes, climbed = 0, lately = 0, tallest = 0;

	for (size_t i = 1; i < all->count; i++) {
		double step = fmax(all->points[i].bytes - high, 0);

		high += step;
		if (all->points[i].at_s < now - span_s)
			continue;
		climbed += step;
		lately += all->points[i].at_s > now - span_s / 2 ? step : 0;
		tallest = fmax(tallest, step);
	}
	/* Another allocator may move the break too, and what it takes is no free chunk. */
	return climbed > STAIRS * fmax(tallest, growth->swing_bytes) &&
	       lately > LATE_SHARE * climbed &&
	       (double)all->heaps[all->count - 1]->free_bytes > climbed / 2;
}

static void find_drift(const struct censuses *all, struct growth *growth)
{
	struct rise *heap = &growth->heap;

	for (size_t i = 0; i < all->count; i++)
		all->points[i].bytes =
			(double)(chunk_bytes(all->heaps[i]) + all->heaps[i]->free_bytes +
		                 all->heaps[i]->skipped_bytes);
	heap->trend.span_s =
		fmin(DEFAULT_SPAN_S, all->points[all->count - 1].at_s - all->points[0].at_s);
	heap->trend.bytes_per_s = trend__slope(all->points, all->count, heap->trend.span_s);
	growth->has_drift_ended = trend__slope(all->points, all->count, heap->trend.span_s / 2) <
	                          heap->trend.bytes_per_s / 4;
	growth->is_drift_sure = is_staircase(all, growth);
	heap->gained_bytes = heap->trend.bytes_per_s * heap->trend.span_s;
	trend__spark(all->points, all->count, heap->trend.span_s, heap->spark);
}

static double recent_fall(const struct censuses *all)
{
	double high = 0, deepest = 0;

	for (size_t i = 0; i < all->count; i++) {
		if (all->points[i].at_s < all->points[all->count - 1].at_s - DEFAULT_SPAN_S)
			continue;
		high = fmax(high, all->points[i].bytes);
		deepest = fmax(deepest, high - all->points[i].bytes);
	}
	return deepest;
}

/* A peak that comes between two censuses shows only in the free chunks that it leaves. */
static void find_free_and_swing(const struct censuses *all, struct growth *growth)
{
	for (size_t i = 0; i < all->count; i++)
		all->points[i].bytes = (double)chunk_bytes(all->heaps[i]);
	growth->swing_bytes = recent_fall(all);
	for (size_t i = 0; i < all->count; i++)
		all->points[i].bytes = (double)all->heaps[i]->free_bytes;
	growth->swing_bytes += recent_fall(all);
	growth->free = rise_of(growth, all->points, all->count, MIB);
}

static void find_moving(const struct censuses *all, struct growth *growth)
{
	const int64_t *now = all->heaps[all->count - 1]->used_bytes;
	const int64_t *before =
		all->heaps[all->count - MIN(all->count, MOVING_CENSUSES)]->used_bytes;
	int64_t most = (int64_t)(10 * MIB);

	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++)
		most = MAX(most, now[i] - before[i]);
	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++)
		growth->is_moving[i] = now[i] - before[i] > most / 10;
}

static void find_in_censuses(const GPtrArray *history, uint32_t generation, struct growth *growth)
{
	g_autofree const struct heap_counts **heaps =
		g_new(const struct heap_counts *, history->len);
	g_autofree struct point *points = g_new(struct point, history->len);
	struct censuses all = {0};
	double now = history__latest(history)->at_s, later_s = now;
	int without = 0;

	for (size_t i = history->len; i--;) {
		const struct sample *sample = history->pdata[i];
		const struct process_sample *process = sample__process(sample, generation);
		size_t at = history->len - 1 - all.count;

		without += !process || !process->heap;
		if (!process || !process->heap)
			continue;
		/* The job has rested since, and what came before says nothing about now. */
		if (without > 2 && later_s - sample->at_s > fmax(LEAST_STALE_S, now - later_s))
			break;
		without = 0;
		later_s = points[at].at_s = sample->at_s;
		heaps[at] = process->heap;
		all = (struct censuses){all.count + 1, heaps + at, points + at};
	}
	if (!all.count)
		return;
	growth->observed_s = all.points[all.count - 1].at_s - all.points[0].at_s;
	find_classes(&all, growth);
	find_mapped_floor(&all, growth);
	find_rests(&all, growth);
	find_moving(&all, growth);
	find_free_and_swing(&all, growth);
	find_drift(&all, growth);
	for (size_t i = 0; i < all.count; i++)
		all.points[i].bytes = (double)all.heaps[i]->python_bytes;
	growth->accounts[ACCOUNT_PYTHON] =
		rise_of(growth, all.points, all.count, LEAST_PYTHON_RISE_BYTES);
}

static const GArray *readings_of(const struct sample *sample, uint32_t generation)
{
	const struct process_sample *process =
		generation ? sample__process(sample, generation) : NULL;

	return process ? process->readings : generation ? NULL : sample->readings;
}

GArray *growth__series(const GPtrArray *history, uint32_t generation, uint32_t account)
{
	GArray *points = array_of(struct point);

	ptr_array_for_each (const struct sample, sample, history) {
		const GArray *readings = readings_of(sample, generation);
		const struct reading *reading = readings ? readings__find(readings, account) : NULL;

		if (reading)
			g_array_append_vals(
				points, &(struct point){sample->at_s, (double)reading->amount}, 1);
	}
	return points;
}

GArray *growth__host_series(const GPtrArray *history)
{
	GArray *points = array_of(struct point);

	ptr_array_for_each (const struct sample, sample, history)
		g_array_append_vals(points,
		                    &(struct point){sample->at_s, (double)sample->host_bytes}, 1);
	return points;
}

/* Less than this is within what healthy jobs do. */
static double least_rise(uint32_t account)
{
	switch (account) {
	case ACCOUNT_DESCRIPTORS:
		return 16;
	case ACCOUNT_THREADS:
	case ACCOUNT_CHILDREN:
		return 3.0 * NOMINAL_BYTES;
	case ACCOUNT_FILE_CACHE:
		return 8 * MIB;
	default:
		return account_family(account) == FAMILY_CUDA ||
		                       account_family(account) == FAMILY_TENSOR
		               ? 16 * KIB
		               : 2 * MIB;
	}
}

void growth__find(const GPtrArray *history, uint32_t generation, double least_span_s,
                  struct growth *growth)
{
	double now = history__latest(history)->at_s;
	bool is_read[ACCOUNTS] = {0};

	*growth = (struct growth){.least_span_s = least_span_s};
	if (generation)
		find_in_censuses(history, generation, growth);
	ptr_array_for_each (const struct sample, sample, history) {
		const GArray *readings = readings_of(sample, generation);

		if (readings)
			array_for_each (struct reading, reading, readings)
				is_read[reading->account] = true;
	}
	for (uint32_t account = SIZE_CLASSES; account < ACCOUNTS; account++) {
		g_autoptr(GArray) series =
			is_read[account] ? growth__series(history, generation, account) : NULL;
		const struct point *points = series ? (struct point *)series->data : NULL;

		/* What is no longer measured is not known to be growing. */
		if (points && now - points[series->len - 1].at_s < fmax(LEAST_STALE_S, now / 4))
			growth->accounts[account] =
				rise_of(growth, points, series->len, least_rise(account));
	}
}

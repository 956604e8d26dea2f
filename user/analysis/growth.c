#include "analysis/growth.h"

#include <math.h>

#define LEAST_CLASS_RISE_BYTES 1024
#define LEAST_REST_RISE_BYTES  (256 * KIB)

int growth__band(size_t size_class)
{
	if (size_class == MAPPED_CLASS)
		return 0;
	return size_class < LINEAR_CLASSES ? 1 : size_class_min_bytes(size_class) < 65536 ? 2 : 3;
}

static struct rise rise_of(const struct point *points, size_t count, double least_rise_bytes)
{
	struct rise rise = {.trend = trend__find(points, count, least_rise_bytes)};

	if (!rise.trend.is_rising)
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
		growth->classes[index] = rise_of(all->points, all->count, least);
		if (growth->classes[index].trend.is_rising)
			continue;
		for (size_t i = 0; i < all->count; i++)
			all->points[i].bytes *= -1;
		growth->shrinking_bytes_per_s +=
			rise_of(all->points, all->count, least).trend.bytes_per_s;
	}
}

static void find_rests(const struct censuses *all, struct growth *growth)
{
	for (int band = 1; band < BANDS; band++) {
		for (size_t i = 0; i < all->count; i++)
			all->points[i].bytes = 0;
		for (size_t index = 0; index < SIZE_CLASSES; index++) {
			if (growth__band(index) != band || growth->classes[index].trend.is_rising)
				continue;
			for (size_t i = 0; i < all->count; i++)
				all->points[i].bytes += (double)all->heaps[i]->used_bytes[index];
		}
		growth->rests[band] = rise_of(all->points, all->count, LEAST_REST_RISE_BYTES);
	}
}

void growth__find(const GPtrArray *history, uint32_t generation, struct growth *growth)
{
	g_autofree const struct heap_counts **heaps =
		g_new(const struct heap_counts *, history->len);
	g_autofree struct point *points = g_new(struct point, history->len);
	struct censuses all = {0, heaps, points};

	*growth = (struct growth){0};
	ptr_array_for_each (const struct sample, sample, history) {
		const struct process_sample *process = sample__process(sample, generation);

		if (process && process->heap) {
			heaps[all.count] = process->heap;
			points[all.count++].at_s = sample->at_s;
		}
	}
	if (!all.count)
		return;
	growth->observed_s = points[all.count - 1].at_s - points[0].at_s;
	find_classes(&all, growth);
	find_rests(&all, growth);
	for (size_t i = 0; i < all.count; i++)
		points[i].bytes = (double)heaps[i]->free_bytes;
	growth->free = rise_of(points, all.count, MIB);
}

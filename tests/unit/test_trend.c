/* Shapes of memory over time, each with random sizes, periods and sampling. */
#include "unit.h"

#include "analysis/trend.h"

#define ROUNDS 200

static const struct trend_opts opts = {.resolution_bytes = 128 * KIB, .sure_span_s = 9};

struct shape {
	double bytes_per_s;
	double step_s; /* the growth comes all at once, this often */
	double tooth_s, tooth_bytes;
	double noise_bytes;
	double stop_s;    /* the growth ends */
	double settle_s;  /* or it fades, with this time constant */
	double doubles_s; /* or it is twice as fast from then on */
};

static double bytes_at(const struct shape *shape, double at_s, double phase)
{
	double grown_s = shape->stop_s ? fmin(at_s, shape->stop_s) : at_s;

	if (shape->doubles_s)
		grown_s += fmax(at_s - shape->doubles_s, 0);
	if (shape->step_s)
		grown_s = shape->step_s * floor(grown_s / shape->step_s + phase);
	if (shape->settle_s)
		grown_s = shape->settle_s * (1 - exp(-grown_s / shape->settle_s));
	return 1e9 + shape->bytes_per_s * grown_s + shape->noise_bytes * g_random_double() +
	       (shape->tooth_s ? shape->tooth_bytes * fmod(at_s / shape->tooth_s + phase, 1) : 0);
}

/* Returns the trend at the end, and counts the moments at which growth would be reported. */
static struct trend observe(struct shape shape, double seconds, int *alarms)
{
	g_autoptr(GArray) points = array_of(struct point);
	double phase = g_random_double();
	struct point point = {0};
	struct trend trend = {0};

	while (point.at_s < seconds) {
		point.bytes = bytes_at(&shape, point.at_s, phase);
		g_array_append_val(points, point);
		point.at_s += (point.at_s < 12 ? 0.4 : fmax(0.8, seconds / 200)) *
		              g_random_double_range(0.75, 1.25);
		if (!alarms && point.at_s < seconds)
			continue;
		trend = trend__estimate(points, &opts);
		if (alarms)
			*alarms += trend.is_sure;
	}
	return trend;
}

static void check_rate(struct shape shape, double seconds, double tolerance)
{
	struct trend trend = observe(shape, seconds, NULL);

	assert_true(trend.is_rising);
	assert_near(trend.bytes_per_s, shape.bytes_per_s, tolerance);
}

TEST(a_line_gives_its_rate)
{
	for (int i = 0; i < ROUNDS; i++)
		check_rate((struct shape){1e6, .noise_bytes = g_random_double_range(0, 3e6)}, 30,
		           0.1);
}

TEST(a_rate_that_has_doubled_lately_is_the_new_one)
{
	for (int i = 0; i < ROUNDS; i++) {
		struct shape shape = {1e6, .noise_bytes = g_random_double_range(0, 1e6),
		                      .doubles_s = g_random_double_range(520, 560)};
		struct trend trend = observe(shape, 600, NULL);

		assert_true(trend.is_sure);
		assert_near(trend.bytes_per_s, 2e6, 0.25);
	}
}

TEST(steps_give_their_mean_rate)
{
	for (int i = 0; i < ROUNDS; i++) {
		check_rate((struct shape){1e6, .step_s = g_random_double_range(1, 8)}, 30, 0.25);
		check_rate((struct shape){1e6, .step_s = g_random_double_range(30, 90)}, 600, 0.25);
	}
}

TEST(a_rising_floor_is_found_under_a_sawtooth)
{
	for (int i = 0; i < ROUNDS; i++)
		check_rate((struct shape){1e6, .tooth_s = g_random_double_range(2, 6),
		                          .tooth_bytes = 30e6},
		           120, 0.25);
}

TEST(slow_growth_is_found_in_minutes)
{
	for (int i = 0; i < ROUNDS; i++)
		check_rate((struct shape){3e3, .noise_bytes = 200e3}, 600, 0.15);
}

TEST(noise_and_short_cycles_rise_in_under_1_of_10000_looks)
{
	int alarms = 0;

	for (int i = 0; i < ROUNDS; i++) {
		observe((struct shape){.noise_bytes = 50e6}, 40, &alarms);
		observe((struct shape){.tooth_s = g_random_double_range(1, 6),
		                       .tooth_bytes = 300e6},
		        40, &alarms);
	}
	/* Each round has over 120 looks. */
	assert_in_range(alarms, 0, 120 * ROUNDS / 10000);
}

TEST(one_step_never_rises)
{
	int alarms = 0;

	for (int i = 0; i < ROUNDS; i++)
		observe((struct shape){1e6, .step_s = 60}, 55, &alarms);
	assert_int_equal(alarms, 0);
}

TEST(growth_that_has_ended_is_withdrawn)
{
	for (int i = 0; i < ROUNDS; i++) {
		double stop_s = g_random_double_range(5, 60);

		assert_false(observe((struct shape){1e6, .stop_s = stop_s}, stop_s + 20, NULL)
		                     .is_rising);
	}
}

TEST(a_warming_cache_levels_off_and_a_leak_does_not)
{
	for (int i = 0; i < ROUNDS; i++) {
		double settle_s = g_random_double_range(4, 60);
		struct trend cache =
			observe((struct shape){1e6, .settle_s = settle_s}, 2.5 * settle_s, NULL);

		assert_true(cache.is_rising && cache.levels_off);
		assert_near(cache.remaining_bytes, 1e6 * settle_s * exp(-2.5), 0.5);
		assert_false(observe((struct shape){1e6, .noise_bytes = 1e6}, 30, NULL).levels_off);
	}
}

TEST(the_interval_holds_the_true_rate_99_times_in_100)
{
	int misses = 0, rounds = 10 * ROUNDS;

	for (int i = 0; i < rounds; i++) {
		struct shape shape = {i % 2 * g_random_double_range(0, 2e6),
		                      .tooth_s = g_random_double_range(1, 10),
		                      .tooth_bytes = g_random_double_range(0, 1e8),
		                      .noise_bytes = g_random_double_range(0, 3e7)};
		struct trend trend = observe(shape, g_random_double_range(30, 600), NULL);

		misses += shape.bytes_per_s < trend.low_bytes_per_s ||
		          shape.bytes_per_s > trend.high_bytes_per_s;
	}
	assert_in_range(misses, 0, rounds / 100);
}

/* Some points over 5 s, at uneven times of which one is near the middle. */
static struct trend glimpse(struct shape shape)
{
	size_t count = (size_t)g_random_int_range(3, 16);
	double times[16] = {0, 5, g_random_double_range(1.5, 3.5)};
	g_autoptr(GArray) points = array_of(struct point);

	for (size_t i = 3; i < count; i++)
		times[i] = g_random_double_range(0, 5);
	qsort(times, count, sizeof(*times), compare_doubles);
	for (size_t i = 0; i < count; i++)
		g_array_append_vals(points,
		                    &(struct point){times[i], bytes_at(&shape, times[i], 0)}, 1);
	return trend__estimate(
		points, &(struct trend_opts){.resolution_bytes = 4 * MIB, .is_hurried = true});
}

TEST(in_a_hurry_a_few_points_on_a_line_rise_and_a_step_does_not)
{
	for (int round = 0; round < ROUNDS; round++) {
		double rate = g_random_double_range(1e7, 1e9);

		assert_near(glimpse((struct shape){rate, .noise_bytes = rate / 20}).bytes_per_s,
		            rate, 0.05);
		assert_false(
			glimpse((struct shape){rate, .step_s = g_random_double_range(2.6, 4.9)})
				.is_rising);
		assert_false(glimpse((struct shape){.noise_bytes = 4 * MIB}).is_rising);
	}
}

RUN_TESTS(CASE(a_line_gives_its_rate), CASE(a_rate_that_has_doubled_lately_is_the_new_one),
          CASE(steps_give_their_mean_rate), CASE(a_rising_floor_is_found_under_a_sawtooth),
          CASE(slow_growth_is_found_in_minutes),
          CASE(noise_and_short_cycles_rise_in_under_1_of_10000_looks), CASE(one_step_never_rises),
          CASE(growth_that_has_ended_is_withdrawn),
          CASE(a_warming_cache_levels_off_and_a_leak_does_not),
          CASE(the_interval_holds_the_true_rate_99_times_in_100),
          CASE(in_a_hurry_a_few_points_on_a_line_rise_and_a_step_does_not))

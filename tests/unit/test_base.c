/* Sizes and times as people type them, the target's text, and waits. */
#include "unit.h"

#include <sys/timerfd.h>

#include "base/text.h"
#include "base/units.h"

TEST(durations_are_read_as_typed)
{
	static const struct {
		const char *text;
		double seconds;
	} good[] = {{"90", 90},      {" 90s ", 90},   {"5 MIN", 300}, {"1.5h", 5400},
	            {"1h30m", 5400}, {"250ms", 0.25}, {".5", 0.5},    {"2 days", 172800}};
	static const char *const bad[] = {"",    "s",   "-5",    "1e3",  "0x10",
	                                  "inf", "5 x", "1.2.3", "1h30", "1,5"};
	double seconds;

	for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
		assert_true(units__parse_duration(good[i].text, &seconds));
		assert_near(seconds, good[i].seconds, 1e-9);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_false(units__parse_duration(bad[i], &seconds));
}

TEST(a_duration_that_is_shown_can_be_typed)
{
	for (int i = 0; i < 2000; i++) {
		double seconds = exp(g_random_double_range(2, 16)), read;

		assert_true(units__parse_duration(units__duration(seconds).text, &read));
		assert_near(read, seconds, 0.26);
	}
}

TEST(no_text_gives_a_negative_or_endless_duration)
{
	for (int i = 0; i < 20000; i++) {
		g_autofree char *text = random_text("0123456789.smhd -e", 8);
		double seconds;

		if (units__parse_duration(text, &seconds))
			assert_true(seconds >= 0 && isfinite(seconds));
	}
}

TEST(rates_are_read_as_typed)
{
	static const struct {
		const char *text;
		double bytes_per_s;
	} good[] = {{"6MB/min", 1e5}, {" 1.5 GiB / h ", 1.5 * 1024 * MIB / 3600},
	            {"2k/s", 2048},   {"3 kb/sec", 3000},
	            {"7B/s", 7},      {"0", 0}};
	static const char *const bad[] = {"",       "10",   "10MB",  "10/s",    "MB/s",
	                                  "-1MB/s", "1MB/", "1XB/s", "1MB/s/s", "1,5MB/s"};
	double bytes_per_s;

	for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
		assert_true(units__parse_rate(good[i].text, &bytes_per_s));
		assert_near(bytes_per_s, good[i].bytes_per_s, 1e-6);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_false(units__parse_rate(bad[i], &bytes_per_s));
}

TEST(sizes_have_three_digits)
{
	assert_string_equal(units__bytes(999).text, "999 B");
	assert_string_equal(units__bytes(1000).text, "1.0 KiB");
	assert_string_equal(units__bytes(-12.5 * MIB).text, "-12.5 MiB");
	assert_string_equal(units__bytes(-0.2).text, "0 B");
}

TEST(any_bytes_become_printable)
{
	for (int i = 0; i < 20000; i++) {
		g_autofree char *raw =
			random_text("a\033\n\r\x7f\x80\x9b\xae\xc2\xe2\xed\xf4\xff", 12);
		g_autofree char *once = text__printable(raw), *twice = text__printable(once);

		assert_true(g_utf8_validate(once, -1, NULL));
		for (const char *at = once; *at; at = g_utf8_next_char(at))
			assert_false(g_unichar_iscntrl(g_utf8_get_char(at)));
		assert_string_equal(once, twice);
	}
}

TEST(a_value_that_changes_stays_within_its_bounds)
{
	double left_s = 1;

	/* Like the time to a deadline, it is less at each look. */
	assert_near(CLAMP(left_s -= 0.5, 0, 10), 0.5, 0);
	assert_near(MAX(left_s -= 0.25, 0), 0.25, 0);
	assert_near(MIN(left_s += 0.5, 1), 0.75, 0);
}

TEST(a_wait_that_is_overdue_does_not_block)
{
	auto_close int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	struct pollfd timer = {.fd = timer_fd, .events = POLLIN};
	const double waits_s[] = {0, -1e-4, -1e-3, -5, -1e300, -INFINITY, NAN};

	/* The timer ends a wait that would be endless. */
	timerfd_settime(timer_fd, 0, &(struct itimerspec){.it_value.tv_sec = 30}, NULL);
	for (size_t i = 0; i < G_N_ELEMENTS(waits_s); i++)
		assert_int_equal(poll_for(&timer, 1, waits_s[i]), 0);
	timerfd_settime(timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
	assert_int_equal(poll_for(&timer, 1, INFINITY), 1);
}

RUN_TESTS(CASE(a_value_that_changes_stays_within_its_bounds),
          CASE(a_wait_that_is_overdue_does_not_block), CASE(durations_are_read_as_typed),
          CASE(a_duration_that_is_shown_can_be_typed),
          CASE(no_text_gives_a_negative_or_endless_duration), CASE(sizes_have_three_digits),
          CASE(rates_are_read_as_typed), CASE(any_bytes_become_printable))

/* Sizes and times as people type them, and the target's text. */
#include "unit.h"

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

RUN_TESTS(CASE(durations_are_read_as_typed), CASE(a_duration_that_is_shown_can_be_typed),
          CASE(no_text_gives_a_negative_or_endless_duration), CASE(sizes_have_three_digits),
          CASE(rates_are_read_as_typed), CASE(any_bytes_become_printable))

/* What every unit test needs. The random numbers are seeded, so each run is the same. */
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/base.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE       cmocka_unit_test

#define RUN_TESTS(...)                                                                             \
	int main(void)                                                                             \
	{                                                                                          \
		const struct CMUnitTest tests[] = {__VA_ARGS__};                                   \
                                                                                                   \
		g_random_set_seed(1);                                                              \
		return cmocka_run_group_tests(tests, NULL, NULL);                                  \
	}

#define assert_near(value, expected, share)                                                        \
	assert_float_equal(value, expected, fabs((double)(expected) * (share)))

/* Up to most characters from an alphabet. The caller frees it. */
static inline char *random_text(const char *alphabet, int most)
{
	char *text = g_malloc0(most + 1);

	for (int i = g_random_int_range(0, most + 1); i--;)
		text[i] = alphabet[g_random_int_range(0, (int)strlen(alphabet))];
	return text;
}

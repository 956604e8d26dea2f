/* Sizes, rates, times and shares: whatever is accepted is a number, and not negative. */
#include "fuzz.h"

#include <math.h>

#include "base/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	static bool (*const parsers[])(const char *, double *) = {
		units__parse_duration, units__parse_size, units__parse_rate, units__parse_percent};
	g_autofree char *text = as_text(data, bytes);
	double number;

	for (size_t i = 0; i < G_N_ELEMENTS(parsers); i++)
		g_assert_true(!parsers[i](text, &number) || (isfinite(number) && number >= 0));
	return 0;
}

#include "base/units.h"

#include <math.h>
#include <string.h>

#include "base/base.h"

struct spelled units__bytes(double bytes)
{
	static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
	struct spelled out;
	size_t unit = 0;

	for (; fabs(bytes) >= 999.5 && unit + 1 < G_N_ELEMENTS(names); unit++)
		bytes /= KIB;
	if (fabs(bytes) < 0.5)
		bytes = 0;
	g_snprintf(out.text, sizeof(out.text), "%.*f %s", unit && fabs(bytes) < 99.95, bytes,
	           names[unit]);
	return out;
}

struct spelled units__duration(double seconds)
{
	struct spelled out;

	if (seconds < 119.5)
		g_snprintf(out.text, sizeof(out.text), "%.0f s", seconds);
	else if (seconds < 119.5 * 60)
		g_snprintf(out.text, sizeof(out.text), "%.0f min", seconds / 60);
	else if (seconds < 48 * 3600)
		g_snprintf(out.text, sizeof(out.text), "%.1f h", seconds / 3600);
	else
		g_snprintf(out.text, sizeof(out.text), "%.0f days", seconds / 86400);
	return out;
}

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, " \t");
}

/* Only plain decimals: strtod() alone would also take signs, hex, "inf" and "nan". */
static bool take_number(const char **text, double *number)
{
	const char *start = skip_spaces(*text);
	size_t length = strspn(start, "0123456789.");
	g_autofree char *digits = g_strndup(start, length);
	char *end;

	*number = g_ascii_strtod(digits, &end);
	*text = skip_spaces(start + length);
	return length && !*end && isfinite(*number);
}

static double take_time_unit(const char **text)
{
	static const struct {
		const char *names;
		double seconds;
	} units[] = {
		{" ms ", 1e-3},
		{" s sec secs second seconds ", 1},
		{" m min mins minute minutes ", 60},
		{" h hr hrs hour hours ", 3600},
		{" d day days ", 86400},
	};
	g_autoptr(GString) word = g_string_new(" ");

	while (g_ascii_isalpha(**text))
		g_string_append_c(word, g_ascii_tolower(*(*text)++));
	g_string_append_c(word, ' ');
	*text = skip_spaces(*text);
	for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
		if (strstr(units[i].names, word->str))
			return units[i].seconds;
	return 0;
}

bool units__parse_duration(const char *text, double *seconds)
{
	const char *rest = text;
	double number, unit;

	if (take_number(&rest, seconds) && !*rest)
		return true;
	*seconds = 0;
	do {
		if (!take_number(&text, &number))
			return false;
		unit = take_time_unit(&text);
		if (!unit)
			return false;
		*seconds += number * unit;
	} while (*text);
	return isfinite(*seconds);
}

bool units__parse_percent(const char *text, double *share)
{
	if (!take_number(&text, share))
		return false;
	*share /= 100;
	return !*skip_spaces(text + (*text == '%'));
}

/* K, M and G are binary, as in ulimit and Docker; with a B they are decimal. */
static double take_size_unit(const char **text)
{
	static const char prefixes[] = "kmgt";
	const char *prefix = **text ? strchr(prefixes, g_ascii_tolower(**text)) : NULL;
	bool is_binary = true, has_byte;

	*text += prefix != NULL;
	if (prefix && g_ascii_tolower(**text) == 'i')
		++*text;
	else
		is_binary = g_ascii_tolower(**text) != 'b';
	has_byte = g_ascii_tolower(**text) == 'b';
	*text = skip_spaces(*text + has_byte);
	return prefix ? pow(is_binary ? 1024 : 1000, (double)(prefix - prefixes + 1)) : has_byte;
}

bool units__parse_size(const char *text, double *bytes)
{
	double unit;

	if (!take_number(&text, bytes))
		return false;
	unit = *text ? take_size_unit(&text) : 1;
	*bytes *= unit;
	return unit && !*text && *bytes < 0x1p62;
}

bool units__parse_rate(const char *text, double *bytes_per_s)
{
	double bytes, seconds;

	if (!take_number(&text, bytes_per_s))
		return false;
	if (!*text)
		return *bytes_per_s == 0;
	bytes = take_size_unit(&text);
	if (*text != '/')
		return false;
	text = skip_spaces(text + 1);
	seconds = take_time_unit(&text);
	*bytes_per_s *= seconds ? bytes / seconds : 0;
	return bytes && seconds && !*text && isfinite(*bytes_per_s);
}

/* Reads and writes sizes, times and shares as people type them. */
#pragma once

#include <stdbool.h>

/* Returned by value, so that several can be arguments of one printf. */
struct spelled {
	char text[32];
};

struct spelled units__bytes(double bytes);
struct spelled units__duration(double seconds);

/* "90", "90s", "5 min", "1.5h", "1h30m". */
bool units__parse_duration(const char *text, double *seconds);
/* "64MiB", "2 GB", "4096". */
bool units__parse_size(const char *text, double *bytes);
/* "10MB/min", "1.5 GiB/h", "0". */
bool units__parse_rate(const char *text, double *bytes_per_s);
/* "0.5" or "0.5%" gives 0.005. */
bool units__parse_percent(const char *text, double *share);

/* What changed between two reports or two inspections. docs/compare.md describes the result. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Both are as --json prints them, and neither is trusted. Returns a new reference. */
json_t *comparison__new(json_t *before, json_t *after);

/* Whether it is a report or an inspection, in a schema that this version knows. */
bool comparison__accepts(const json_t *input);
bool comparison__is_inspection(const json_t *input);
/* Whether the peak of one of a report's `resources` may really have been lower. */
bool comparison__has_upper_bound(const json_t *resource);

/* A comparison as the rows that its text and its page both show. */
#pragma once

#include <jansson.h>

#include "base/base.h"

/* All text is printable. */
struct comparison_row {
	const char *change; /* or "" */
	char *before, *after, *label;
	char *detail; /* or NULL */
};

struct comparison_section {
	char *title;
	const json_t *resource; /* of the comparison's, if it is about one; or NULL */
	GArray *rows;
	int left_out;
};

/* Returns struct comparison_section, with at most top rows in those that are lists. */
GArray *comparison_table__of(const json_t *comparison, int top);
/* "before.mtrace: train.py, 48 s". side is "before" or "after". The caller frees it. */
char *comparison_table__caption(const json_t *comparison, const char *side);

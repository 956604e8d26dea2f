/* The answer to "did my fix work?", in a word and in a sentence. */
#pragma once

#include <jansson.h>

/* Sets `outcome` and `summary`, from the comparison's other fields. */
void comparison_outcome__add(json_t *comparison);

struct compared_rate {
	double bytes_per_s, low, high; /* the bounds are infinite where it has no interval */
};

/* The rate that a report shows for one of its `resources`, which may be NULL. */
struct compared_rate comparison_outcome__rate(const json_t *resource);

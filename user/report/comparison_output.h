/* Writes a comparison in one of the output formats. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

struct comparison_opts {
	int top;
	bool has_colour;
	const json_t *timelines[2]; /* before and after, from output__timeline(); or NULL */
};

typedef void comparison_output_fn(FILE *out, const json_t *comparison,
                                  const struct comparison_opts *opts);

comparison_output_fn comparison_output__text, comparison_output__json, comparison_output__html;

/* Writes a report in one of the output formats. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "analysis/report.h"

struct output_opts {
	bool is_final;
	bool is_exact; /* the final report then lists what is outstanding */
	bool has_colour;
	bool shows_every_frame;
	int top;
	double elapsed_s;
	const char *ending; /* why the final report is final */
	const char *links;
	uint64_t dropped_reports; /* earlier ones that could not be delivered */
};

/* A GPU that ran out of memory is shown at that moment, and again at the end. */
static inline bool output__shows_failure(const struct report *report,
                                         const struct output_opts *opts)
{
	return report->latest->failure.is_new || (opts->is_final && report->latest->failure.count);
}

typedef void output_fn(FILE *out, const struct report *report, const struct output_opts *opts);

output_fn output__text, output__json, output__folded, output__pprof, output__html;
json_t *output__to_json(const struct report *report, const struct output_opts *opts);
/*
 * For each resource's name, points of the time, the total, and some of its layers. The host's are
 * shared memory, Python's pools, live heap and free heap; a GPU's, tensors and PyTorch's cache.
 */
json_t *output__timeline(const GPtrArray *history);

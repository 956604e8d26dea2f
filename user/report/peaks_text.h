/* The text report's lines on peaks and jumps. */
#pragma once

#include "report/output.h"

/* A warning for each resource that has come close to its limit. */
void peaks_text__print_near_misses(FILE *out, const struct report *report,
                                   const struct output_opts *opts);
/* One entry for each line or holder, unless it adds nothing to a finding. Returns whether any did.
 */
bool peaks_text__print_jumps(FILE *out, const struct report *report,
                             const struct output_opts *opts);
/* A line for each resource. */
void peaks_text__print_peaks(FILE *out, const struct report *report,
                             const struct output_opts *opts);

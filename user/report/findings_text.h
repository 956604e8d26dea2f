/* The findings in the text report: one entry for each cause, with its kinds below it. */
#pragma once

#include "report/output.h"

void findings_text__print(FILE *out, const struct report *report, const struct output_opts *opts);
/* What the percentages of a rising resource's entries leave of 100. */
int findings_text__unexplained_percent(const struct resource *resource);

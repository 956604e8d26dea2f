/* The findings in the text report: one entry for each cause, with its kinds below it. */
#pragma once

#include "report/output.h"

/* The findings of one cause on one resource, such as a leak and the heap that it pins. */
struct finding_entry {
	GPtrArray *findings; /* largest first */
	double bytes_per_s;
	int percent;
};

/* Returns struct finding_entry, largest first. */
GArray *findings_text__entries(const struct report *report);
/* Free memory is retained because of what is kept, so that has the stack to show. */
const struct finding *findings_text__origin(const struct finding_entry *entry);
void findings_text__print_entry(FILE *out, const struct report *report,
                                const struct finding_entry *entry, const struct output_opts *opts);

void findings_text__print(FILE *out, const struct report *report, const struct output_opts *opts);
/* What the percentages of a rising resource's entries leave of 100. */
int findings_text__unexplained_percent(const struct resource *resource);

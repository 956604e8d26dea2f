/* Sends a trace's reports and messages without ever waiting for their consumer. */
#pragma once

#include "base/outbox.h"
#include "cli/options.h"

struct report_output;

/* The stream stays the caller's. It forks and then starts threads, so it comes after other forks.
 */
struct report_output *report_output__open(FILE *out, const struct options *options);
void report_output__free(struct report_output *output);

/* A report that is not the final one is dropped, and counted, while earlier ones wait. */
void report_output__send(struct report_output *output, const struct report *report,
                         struct output_opts opts);
/* Takes the text over, and writes it to stderr. */
void report_output__tell(struct report_output *output, char *text);

/* Tells of a new failure to write. Returns whether the consumer has gone for good. */
bool report_output__check(struct report_output *output);
/* Waits at most that long, and only until stop_fd is readable. Returns whether no report waits. */
bool report_output__drain(struct report_output *output, double most_s, int stop_fd);
struct outbox_state report_output__state(struct report_output *output);

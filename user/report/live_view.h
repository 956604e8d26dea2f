/* What --live shows of a report, as plain data for the process that draws it. */
#pragma once

#include "report/output.h"

/*
 * All its text is printable.
 *   title, verdict, status   a line each
 *   resources                [{name, line, points}], with the points of output__timeline()
 *   items                    [{section, key, line, detail}]; a key outlasts the report
 *   report                   the whole text report
 */
json_t *live_view__of(const struct report *report, const struct output_opts *opts);

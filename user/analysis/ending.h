/* Says what memory had to do with a death. */
#pragma once

#include "analysis/report.h"

/* Whether the host or a GPU has just run out of memory. */
bool ending__has_run_out(const struct sample *latest);
/*
 * Sets the report's death and spike, from its history alone. Returns whether the victim has gained
 * much of the room that there was, far faster than the job was growing, and far more than at the
 * peaks that it had all along.
 */
bool ending__find_spike(struct report *report);
/* Sets the report's death and its cause. It needs the verdict. */
void ending__explain(struct report *report, bool is_sudden);

/* The rest is for a report with a death. */

/* The anonymous memory of the process that died, and the memory of its job, at the end. */
int64_t ending__victim_bytes(const struct report *report);
int64_t ending__job_bytes(const struct report *report);
/* Whether it was killed while its last large request took the room. */
bool ending__was_filling_request(const struct report *report);
/* That request's stack, or else where it died. Or NULL. */
const struct stack *ending__stack(const struct report *report);

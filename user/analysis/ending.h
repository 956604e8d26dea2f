/* Says what memory had to do with a death. */
#pragma once

#include "analysis/report.h"

/* Whether the host or a GPU has just run out of memory. */
bool ending__has_run_out(const struct sample *latest);
/* Sets the report's death and its cause. It needs the verdict. */
void ending__explain(struct report *report);

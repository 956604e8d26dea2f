/* A death in a sentence or two, for every format that has words. */
#pragma once

#include "analysis/report.h"

/* The report must have a death. The caller frees the text. */
char *death_summary__of(const struct report *report);

/* What usually holds a kind of memory, and the usual fix. */
#pragma once

#include "analysis/report.h"
#include "analysis/timeline.h"

#define CLUES 16
/* No stack has this clue: the finding's line has a shared finding too. */
#define CLUE_BESIDE_SHARED (1 << (CLUES - 1))

/* clue_shares has, for each bit of enum clue, the part of the finding that shows it. Or NULL. */
const char *advice__for(const struct finding *finding, const double clue_shares[CLUES]);
/* Replaces the advice on free heap memory, where the totals show which allocator keeps it. */
void advice__name_retainers(const struct timeline *timeline, struct report *report);
/* Returns NULL if the walks add nothing to what the stack says. */
const char *advice__from_walks(const struct finding *finding);

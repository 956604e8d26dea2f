/* What usually holds a kind of memory, and the usual fix. */
#pragma once

#include "analysis/report.h"

#define CLUES 16

/* clue_shares has, for each bit of enum clue, the part of the finding that shows it. Or NULL. */
const char *advice__for(const struct finding *finding, const double clue_shares[CLUES]);

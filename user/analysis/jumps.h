/* Single large rises that stay. */
#pragma once

#include "analysis/report.h"

/*
 * Fills in the latest sample's jumps: those of the sample before that still stand, and a new one.
 * Old samples are thinned until no jump shows in them, so this is called for each sample as it
 * comes.
 */
void jumps__update(const GPtrArray *history);
/* Adds them to a report that has its resources. */
void jumps__list(struct report *report);

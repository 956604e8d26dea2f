/* What a report has to say beside its findings: other limits, outside growth, blind spots. */
#pragma once

#include "analysis/report.h"
#include "analysis/timeline.h"

void notes__add(const struct timeline *timeline, struct report *report);

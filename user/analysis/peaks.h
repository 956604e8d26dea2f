/* A resource's highest point, and the peaks that come with each step of a growing job. */
#pragma once

#include "analysis/report.h"

/* Sets the resource's peak and swing. Its rate must be known. */
void peaks__measure(const GPtrArray *history, struct resource *resource);

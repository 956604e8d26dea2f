/* From a job's samples to its verdict and findings. It is a pure function of the samples. */
#pragma once

#include "analysis/report.h"

/* The history must not be empty. The report points into it. */
struct report *analysis__run(const GPtrArray *history);

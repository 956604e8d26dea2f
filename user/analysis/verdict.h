/* Decides whether each resource grows, and so the job's verdict. */
#pragma once

#include "analysis/blame.h"

/* Returns the resource with its rates and its verdict. Its findings are yet to be subtracted. */
struct resource verdict__of_resource(const struct timeline *timeline,
                                     const struct account_tree *tree, const GArray *shares);
/* Sets the report's verdict from its resources, and says what is being waited for. */
void verdict__of_job(const struct timeline *timeline, struct report *report);

/* Reads the target's environment as it is now: a job may set variables after its start. */
#pragma once

#include "symbols/module.h"

/* Returns NULL if the variable is not set. The caller frees it. */
char *environment__get(struct modules *modules, const struct process *process,
                       const struct maps *maps, const char *name);
/* The same, as it was when the program started. */
char *environment__at_start(const struct process *process, const char *name);

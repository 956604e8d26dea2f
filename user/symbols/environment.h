/* Reads the target's environment as it is now: a job may set variables after its start. */
#pragma once

#include "symbols/module.h"

/* For g_environ_getenv(). The caller frees it. */
GStrv environment__read(struct modules *modules, const struct process *process,
                        const struct maps *maps);
/* One variable as it was when the program started, or NULL. The caller frees it. */
char *environment__at_start(const struct process *process, const char *name);

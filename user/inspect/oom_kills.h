/* The kernel's counts of OOM kills, from which one can be inferred without a probe. */
#pragma once

#include "base/base.h"

int64_t oom_kills__of_machine(void);
/*
 * Those of the processes in a memory cgroup, whichever limit they ran into. Returns -1 if it has
 * no count, or has been removed.
 */
int64_t oom_kills__of_cgroup(const char *folder);
/* The folder, or the nearest above it that has a count; or NULL. The caller frees it. */
char *oom_kills__find_counter(const char *folder);

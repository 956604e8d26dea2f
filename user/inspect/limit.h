/* The nearest limit on a process's memory: one of its cgroups, or the machine. */
#pragma once

#include "inspect/process.h"
#include "model/limit.h"

/* charges are those of the cgroup with the nearest limit, or else of the process's own. */
struct limit limit__read(const struct process *process, struct charges *charges);

/* Lowers nearest to the limit of that cgroup or of an ancestor, if there is less room under it. */
void limit__apply_cgroup(const char *folder, int64_t swap_free_bytes, struct limit *nearest,
                         struct charges *charges);
/* The folder of its memory cgroup, or NULL. The caller frees it. */
char *limit__cgroup_folder(const struct process *process);
/* Whether it is in a cgroup that is not mounted here, and whose limit is therefore unknown. */
bool limit__is_cgroup_hidden(const struct process *process);

/* Finds the folders of a process's cgroups, in v1 and v2. */
#pragma once

#include "base/base.h"

/* The folder of the memory cgroup, given /proc/PID/cgroup and our own mountinfo, or NULL. */
char *cgroup__memory_folder(const char *cgroups, const char *mountinfo);
/* Whether that memory cgroup is another than the root of our namespace. */
bool cgroup__may_be_limited(const char *cgroups);
/* A container's own cgroup namespace would hide the limits of the jobs outside it. */
void cgroup__share_namespace_of_init(void);

/* Whether the folder is a cgroup. */
bool cgroup__is_one(const char *folder);
/* The pids in a cgroup and in those below it, as a set. */
GHashTable *cgroup__pids(const char *folder);

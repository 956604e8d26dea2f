/* Tells how a process ended, from what the kernel has noted. */
#pragma once

#include "model/sample.h"

/* A job that loses a worker, or runs out of memory, takes about this long to give up. */
#define AFTERMATH_S 30.0

/* Without a time or a stack. */
struct death deaths__of_fate(const struct fate *fate, pid_t pid);
/* The same for one that was found out without probes. */
struct death deaths__of_outside_fate(struct fate fate, pid_t pid);

/*
 * For a process that ended before it had probes. The fate may have its status, and otherwise the
 * pidfd may. Returns false if neither does, or if it may have been an OOM kill.
 */
bool deaths__of_missed_end(struct fate fate, pid_t pid, int pidfd, int64_t earlier_oom_kills,
                           struct death *death);

/*
 * Reading a process's memory, and setting probes in it, takes a lock that its mmap() and brk()
 * need. On a busy machine the job would wait out every time slice for which memtrace lost its CPU
 * with that lock held. So such work is done in short pieces at real-time priority, where that is
 * allowed. A scheduling policy that the operator has chosen is left alone.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* For the calling thread. The calls may nest. */
void priority__raise(void);
void priority__lower(void);

/* Raises another process, which lowers itself again. Returns whether it was allowed. */
bool priority__raise_process(pid_t pid);
/* For a process without the right: from now on, priority__raise() calls that instead. */
void priority__delegate(bool (*raise)(void *context), void *context);

/*
 * Reading a process's memory, and setting probes in it, takes a lock that its mmap() and brk()
 * need. On a busy machine the job would wait out every time slice for which memtrace lost its CPU
 * with that lock held. So such work is done in short pieces at real-time priority, where that is
 * allowed.
 */
#pragma once

/* The calls may nest. */
void priority__raise(void);
void priority__lower(void);

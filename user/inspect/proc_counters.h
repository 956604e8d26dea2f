/* The kernel's own count of the job's memory, which owes nothing to the probes. */
#pragma once

#include "inspect/process.h"

/* It costs the target nothing to read these. */
struct proc_counters {
	int64_t anonymous_bytes; /* with swap; pages that are shared after a fork count in full */
	int64_t file_bytes;
	int64_t code_bytes; /* with its libraries; 0 if the process could not be read */
	int64_t swap_bytes;
	int threads;
	bool is_stopped;
	int64_t resident_bytes, peak_bytes; /* with mapped files; the peak is since its start */
};

struct proc_counters proc_counters__read(const struct process *process);

/* Reading these walks page tables under the target's lock. */
struct sharing {
	int64_t borrowed_bytes;  /* the part of anonymous_bytes that is other processes' share */
	int64_t shared_bytes;    /* the part that any other process has too */
	int64_t lazy_free_bytes; /* the part that the kernel may drop, after MADV_FREE */
	int64_t exact_bytes;     /* resident and anonymous, as counted in the page tables */
};

struct sharing proc_counters__sharing(const struct process *process);

/*
 * From Linux 6.2 each CPU holds back a batch of changes to the counters. Returns how far off they
 * can be on so many CPUs, or 0 if that is too little to matter.
 */
int64_t proc_counters__most_error_bytes(long cpus);
/* How much too high a counter is, given its readings just before and after an exact count. */
int64_t proc_counters__error_bytes(int64_t before_bytes, int64_t exact_bytes, int64_t after_bytes,
                                   int64_t most_bytes);
/* The resident bytes of each mapped file, by its path. It walks page tables too. */
GHashTable *proc_counters__mapped_files(const struct process *process);

/* Resident anonymous bytes, cheap enough to read a hundred times a second. */
int64_t proc_counters__anonymous_bytes(const struct process *process);

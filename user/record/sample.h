/* What is known about a job at one moment. Everything that is reported is computed from these. */
#pragma once

#include "probe_abi.h"
#include "record/limit.h"
#include "record/stack.h"

/* One census. */
struct heap_counts {
	/* MAPPED_CLASS has the private anonymous regions outside the heaps, resident or not. */
	int64_t used_bytes[SIZE_CLASSES];
	int64_t free_bytes;
	int64_t skipped_bytes; /* the heap changed under the walk there */
};

/* The outstanding blocks of one stack and size class. */
struct holding {
	const struct stack *stack;
	uint32_t size_class;
	int64_t bytes;
	int64_t count;
	int64_t resident_bytes; /* differs from bytes only for mappings */
	/*
	 * For survivors of a window: their bytes per second of the job's progress in it, and the
	 * part whose content has not changed since, which is surely not a later block at the same
	 * address. Both are 0 where the probes stay on.
	 */
	double seen_bytes_per_s;
	double unchanged_bytes_per_s;
};

struct process_sample {
	int pid;
	uint32_t generation;
	const char *trouble;      /* what cannot be seen in it and why, or NULL; interned */
	struct heap_counts *heap; /* NULL if no census was taken */
	GArray *tracked;          /* struct holding, from probes that stay on */
	GArray *survivors;        /* struct holding, from windows */
};

/* All since the attach. */
struct expenses {
	double running_s; /* the job's wall time, less its waits for a CPU */
	double lost_s;    /* an estimate, from the probes' hits and measured prices */
	uint32_t windows;
	uint64_t dropped[DROP_KINDS];
	uint32_t untraced_processes;
};

struct sample {
	double at_s;      /* since the attach */
	const char *name; /* interned */
	int pid;
	int64_t host_bytes;
	struct limit limit;
	struct expenses expenses;
	GArray *processes; /* struct process_sample */
};

struct sample *sample__new(double at_s);
void sample__free(struct sample *sample);

/* The result is valid until the next one is added. */
struct process_sample *sample__add_process(struct sample *sample, int pid, uint32_t generation);
const struct process_sample *sample__process(const struct sample *sample, uint32_t generation);

/* Sorts by size class and stack, and merges holdings that share both. */
void holdings__normalize(GArray *holdings);
/* In a normalized array, finds the holding of the same stack and class, or returns NULL. */
const struct holding *holdings__find(const GArray *holdings, const struct holding *like);

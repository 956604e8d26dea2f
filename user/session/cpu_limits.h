/* How much of memtrace's own CPU time the readings of one job may take. */
#pragma once

#include <stdbool.h>

/* The first answer needs many samples soon. Afterwards a job takes ever less. */
enum stage {
	STAGE_NEAR_LIMIT,
	STAGE_OPENING,
	STAGE_SETTLING,
	STAGE_HURRIED, /* something stirs, later on */
	STAGE_QUIET,
	STAGE_CALM,    /* the answer stands */
	STAGE_RESTING, /* no probes, and no census */
};

/* With whom a job shares memtrace's time. */
struct host_load {
	int jobs, awake_jobs;
	bool is_crowded; /* the machine has no CPU to spare */
};

/* Shares of the time, except the two in seconds. */
struct cpu_limits {
	double period_s;    /* between samples, at the least */
	double sample;      /* a sample and its analysis */
	double census;      /* the walk over the heaps */
	double census_s;    /* what one of them may take */
	double page_tables; /* what is shared after a fork */
	double locking;     /* whatever holds a lock that the job needs */
	double files;       /* tmpfs */
};

struct cpu_limits cpu_limits__for(enum stage stage, const struct host_load *load);

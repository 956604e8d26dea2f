/* A process and its descendants under one budget: finds them, samples them and opens windows. */
#pragma once

#include "analysis/report.h"
#include "session/tracee.h"

struct job;

struct job_opts {
	double budget; /* the share of its running time that the job may lose */
	bool is_exact;
	bool is_from_start; /* memtrace has started the command */
	double warm_up_s;   /* what is seen before does not count */
	uid_t reader;  /* who gets the results, and must not learn about other users' processes */
	bool may_rest; /* it has probes only while it seems to grow */
	const char *cgroup; /* descendants outside this folder are left alone; or NULL */
};

/* Takes the process over. The kernel must have a free slot. */
struct job *job__new(struct tracer *tracer, struct process *root, const struct job_opts *opts);
void job__free(struct job *job);

/* Sets its share of the time, and its room in the kernel's tables. */
void job__ration(struct job *job, double budget, int64_t most_entries);
/* Adds a process that is no descendant. */
void job__enlist(const struct job *job, const struct process *process);
/* As in struct member. */
uint32_t job__id(const struct job *job);

/* Each ignores the events of other jobs. */
void job__on_stack(struct job *job, const struct stack_event *event);

void job__on_memory_copy(const struct job *job, const struct memory_copy *copy);
/*
 * For a command that is stopped at its start: probes what it has loaded. With may_wait, until that
 * includes its allocator, it returns true, and the command will stop again at the next library.
 */
bool job__awaits_libraries(const struct job *job, bool may_wait);

/*
 * Does what is due, in a few milliseconds at most; without may_sample, it only minds the budget.
 * Returns how long it can wait for the next call.
 */
double job__work(struct job *job, bool may_sample);
bool job__is_resting(const struct job *job);
/* Whether a window is slowing the job. Nothing that may block should be done then. */
bool job__is_slowed(const struct job *job);
const struct process *job__root(const struct job *job);
bool job__has_ended(const struct job *job);
double job__started_s(const struct job *job);

/* The analysis of the samples so far. It is valid until the next call on the job. */
const struct report *job__report(const struct job *job);
const GPtrArray *job__history(const struct job *job);
/* Detaches, and takes the last sample. */
void job__finish(struct job *job);

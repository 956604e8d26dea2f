/* Per-job state of the agent: the recording, the entry for `memtrace jobs`, and log events. */
#pragma once

#include "agent/identity.h"
#include "agent/store.h"
#include "record/format.h"
#include "record/writer.h"
#include "session/job.h"

/* What outlasts the jobs. */
struct agent_counters {
	uint64_t jobs, ends[ENDS], recording_failures;
	uint64_t dropped[DROP_KINDS];
	double lost_s;
};

struct watched_job {
	struct job *job;
	struct identity *identity;
	uid_t owner;
	const char *ending; /* once the agent has asked it to finish */
	struct store *store;
	struct agent_counters *counters;
	struct writer *writer;
	char *recording; /* the latest path, also after a failure */
	int64_t most_recording_bytes;
	struct run run;
	double write_due_s;
	/* What has been told or counted so far. */
	uint64_t sample_id;
	bool was_resting;
	enum verdict verdict;
	uint32_t culprit_id;
	const char *holder_path; /* the last that was logged; interned */
	struct expenses expenses;
	double death_s;
	int death_pid;
	double oom_unix_s; /* of its latest OOM kill, until the caller takes it */
};

/* Takes the job and its identity over. */
struct watched_job *watched_job__new(struct job *job, struct identity *identity, uid_t owner,
                                     struct store *store, struct agent_counters *counters,
                                     const char *links);
void watched_job__free(struct watched_job *watched);

/* Logs and records what is new. */
void watched_job__keep(struct watched_job *watched);
/* Completes the recording of a job that has finished. */
void watched_job__end(struct watched_job *watched);

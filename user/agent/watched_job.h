/* A job in the agent's care: its recording, its entry, and the events that it gives rise to. */
#pragma once

#include "agent/identity.h"
#include "agent/store.h"
#include "record/format.h"
#include "record/writer.h"
#include "session/job.h"

/* What outlasts the jobs. */
struct tally {
	uint64_t jobs, ends[ENDS], recording_failures;
	uint64_t dropped[DROP_KINDS];
	double lost_s;
};

struct ward {
	struct job *job;
	struct identity *identity;
	uid_t owner;
	int exit_fd;
	struct store *store;
	struct tally *tally;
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
	struct expenses expenses;
	double death_s;
	int death_pid;
	double oom_unix_s; /* of its latest OOM kill, until the caller takes it */
};

/* Takes the job and its identity over. */
struct ward *ward__new(struct job *job, struct identity *identity, struct store *store,
                       struct tally *tally, const char *links);
void ward__free(struct ward *ward);

/* Logs and records what is new. */
void ward__keep(struct ward *ward);
/* Takes the last sample and closes the books. ending is as in a final report. */
void ward__end(struct ward *ward, const char *ending);

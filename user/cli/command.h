/* The command that `memtrace -- COMMAND` starts. It waits at each step until it can be traced. */
#pragma once

#include "base/error.h"
#include "session/job.h"

struct command {
	pid_t pid;   /* 0 if there is none */
	int gate_fd; /* it runs when a byte is written here, and gives up when this closes */
	bool has_ended;
	int status; /* as a shell gives it */
};

/* Must come before memtrace changes its signals, limits or descriptors, which a child inherits. */
int command__fork(struct command *command, char **argv, struct error *error);
/* Lets it exec. Returns whether it did. With probes, the kernel has then stopped it before its
 * first instruction. */
bool command__exec(struct command *command, bool has_probes);
/* Lets it load its libraries, one at a time until the job has its probes, and then run. */
void command__release(struct command *command, struct job *job, bool has_probes);
/* Ends a command that has not been released. */
void command__abandon(struct command *command);
void command__wait(struct command *command);

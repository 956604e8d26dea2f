/* Decides which processes a reader may look into, and opens them and their files for it. */
#pragma once

#include "base/channel.h"
#include "inspect/process.h"

struct file_server;

struct job_scope {
	/* The job's main process. With 0, any process is opened, but only for its maps and
	 * environment. */
	pid_t pid;
	uint64_t started_ticks;
	uid_t audience;  /* who gets the results, and must not learn about other users' processes */
	pid_t front_pid; /* memtrace may have been started from the shell that it traces */
};

/* Returns a negative errno if the main process is gone. opener_fd is a memory_opener's, or -1. */
int file_server__new(const struct job_scope *scope, int opener_fd, struct file_server **out);
/* The job's user. */
const struct credentials *file_server__user(const struct file_server *server);

/*
 * Opens the main process, a child of one that is open, or with is_member any other. It gets the
 * generation, unless that is 0. Another user's comes without its memory. Returns a negative errno.
 */
int file_server__open(struct file_server *server, pid_t pid, bool is_member, uint32_t generation,
                      struct process **out);
/* Sends a process that has just been opened. */
void file_server__send(struct file_server *server, struct process *process, int channel_fd);
void file_server__close(struct file_server *server, struct process *process);

/* These return NULL unless it is open. */
struct process *file_server__find(const struct file_server *server, uint32_t generation);
struct process *file_server__find_pid(const struct file_server *server, pid_t pid);
/* Whether the reader may see more of it than anyone can. */
bool file_server__may_inspect(const struct file_server *server, const struct process *process);

/* As job_files__open(), if the reader may. */
int file_server__open_file(const struct file_server *server, struct process *process,
                           enum job_file kind, const char *name);

/* One address space of the target, seen through /proc. An exec makes a new one. */
#pragma once

#include <sys/types.h>

#include "base/base.h"
#include "base/error.h"

struct process {
	pid_t pid;
	uint32_t generation; /* unique within this run of memtrace */
	uid_t uid;
	gid_t gid;
	uid_t owner; /* who may read its memory: root, if it has changed its privileges */
	uint64_t start_stack;
	uint64_t start_brk;
	uint64_t started_ticks; /* since the boot */
	double started_unix_s;
	bool is_headless; /* its main thread has exited, and another stands in */
	/* These stay bound to the process, and the last two to its address space. */
	int proc_fd;
	int statm_fd;
	int mem_fd;
	int pagemap_fd;
	/* What stands in for /proc once the process has gone. */
	int root_fd, cwd_fd;
	int mounts_fd; /* its mount namespace, whose volumes would go with it */
	GHashTable *memory_copies;
};

int process__open(pid_t pid, struct process **out, struct error *error);
void process__free(struct process *process);

/* False once the process has exited or called exec. */
bool process__is_current(const struct process *process);
/* True while the pid still names a process that has not exited, even after an exec. */
bool process__is_alive(const struct process *process);

/* /proc shows nothing through a thread that has exited, so this moves on to one that lives. */
void process__follow_threads(struct process *process);

#define REMEDY_32_BIT "memtrace traces x86-64 programs only. Run a 64-bit build of it."

static inline bool process__is_32_bit(const struct process *process)
{
	return process->start_stack <= UINT32_MAX;
}

/* Returns 0 if there is no such process. */
uint64_t process__started_ticks(pid_t pid);

/* Keeps a copy of some memory, for reads after the process has gone. */
void process__keep(const struct process *process, uint64_t address, const void *data, size_t bytes);
void process__forget_kept(const struct process *process);
/* Returns the bytes read, which may be fewer than asked for. */
size_t process__read_some(const struct process *process, uint64_t address, void *out, size_t bytes);
bool process__read(const struct process *process, uint64_t address, void *out, size_t bytes);

/* The numbers that name the entries of "task" or "fd", as int. */
GArray *process__numbers_in(const struct process *process, const char *folder);
/* Appends the pids of the children of all its threads. */
void process__children(const struct process *process, GArray *pids);
/* How long the main thread has been on a CPU, and has waited for one. */
struct cpu_times {
	double ran_s, waited_s;
};

struct cpu_times process__cpu_times(const struct process *process);
/* A short name such as "train.py". The caller frees it. */
char *process__name(const struct process *process);

/*
 * Opens a path as the process would: below its root, relative to its working directory, and with
 * its user's rights. Only regular files are opened. Returns a descriptor or a negative errno.
 */
int process__open_file(const struct process *process, const char *path);
/* Opens a folder below the process's root for reading. */
int process__open_folder(const struct process *process, const char *path);
/* Opens what an O_PATH descriptor names, if it is a regular file, and closes that descriptor. */
int process__reopen_regular(int path_fd);

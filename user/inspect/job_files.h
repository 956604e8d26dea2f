/*
 * Opens the files of a process that the kernel guards. A reader lacks the rights for that, and has
 * the prober call this for it.
 */
#pragma once

#include "inspect/process.h"

/* What JOB_FILE_OPEN_SIZES and JOB_FILE_MAPPED_SIZES hold. All is 0 for a file on a device. */
struct file_size {
	uint64_t device_minor, inode;
	int64_t bytes; /* the blocks that it takes */
};

/* Returns a descriptor or a negative errno. The name is untrusted. */
int job_files__open(const struct process *process, enum job_file kind, const char *name);

/* It cannot block on a file system's server. */
struct file_size job_files__size(int folder_fd, const char *name, int flags);

/* The kernel's and the driver's count of a job's memory, in which what is shared counts once. */
#pragma once

#include "session/process_tree.h"

struct books {
	double sharing_due_s, files_due_s, tmpfs_due_s, nvml_due_s;
	int64_t common_bytes; /* the anonymous pages that several of its processes have */
	int64_t tmpfs_bytes;
	GArray *first_mounts;
	int64_t room_bytes; /* the most that there has been since everything was last made due */
	struct limit tmpfs_limit;
	const char *tmpfs_path;
	double lost_s; /* what reading has cost the job, until the caller takes it */
};

void books__clear(struct books *books);
/* Makes everything due. */
void books__hurry(struct books *books);

/* Fills in a sample. What is dear to read is read as often as the duties allow. */
void books__fill(struct books *books, const struct tree *tree, const struct duties *duties,
                 struct sample *sample);

/* The kernel's and the driver's count of a job's memory, in which what is shared counts once. */
#pragma once

#include "session/process_tree.h"

struct job_totals {
	double sharing_due_s, lazy_free_due_s, files_due_s, tmpfs_due_s, nvml_due_s;
	int64_t common_bytes; /* the anonymous pages that several of its processes have */
	int64_t tmpfs_bytes;
	GArray *first_mounts;
	int64_t room_bytes; /* the most that there has been since everything was last made due */
	struct limit tmpfs_limit;
	const char *tmpfs_path;
	double lost_s; /* what reading has cost the job, until the caller takes it */
};

void job_totals__clear(struct job_totals *totals);
/* Makes everything due. */
void job_totals__hurry(struct job_totals *totals);

/* Fills in a sample. Expensive readings are taken as often as the CPU limits allow. */
void job_totals__fill(struct job_totals *totals, const struct process_tree *tree,
                      const struct cpu_limits *cpu_limits, struct sample *sample);

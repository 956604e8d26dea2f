/*
 * The root process that serves one job's reader: it opens the job's files, sets its probes and
 * copies its tables out. It trusts no request, and parses nothing that the job wrote.
 */
#pragma once

#include "privileged/file_server.h"
#include "privileged/gpu_monitor.h"
#include "privileged/kernel.h"

struct prober_opts {
	struct job_scope scope;
	/* Without the kernel it only opens files, and the fields up to gpus do not matter. */
	struct kernel *kernel;
	uint32_t job;
	struct prices prices;
	bool is_exact;
	int64_t most_entries; /* of the job in the kernel's tables; 0: any */
	struct gpu_monitor *gpus;

	struct mirror *mirror;
	int channel_fd;
	int lifeline_fd;  /* it ends when this closes */
	pid_t reader_pid; /* or 0 */
	int reader_pidfd;
};

/* For a process that has just been forked. */
G_GNUC_NORETURN void prober__run(const struct prober_opts *opts);

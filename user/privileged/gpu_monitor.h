/* A process of its own that calls NVML for all jobs, because a call into the driver can hang. */
#pragma once

#include "inspect/gpu/nvml.h"

struct gpu_monitor {
	pid_t pid;
	int request_fd;
	struct gpu_reading *shared;
	double unanswered_s; /* when the request that got no answer was made, or 0 */
};

/* It loads NVML at the first request. Returns 0 or a negative errno. */
int gpu_monitor__start(struct gpu_monitor *monitor);
/* For a forked process that is not to ask. */
void gpu_monitor__leave(struct gpu_monitor *monitor);

/*
 * Copies a reading of at most that age, with the processes that is_listed accepts. If NVML does not
 * answer soon, it copies the last one and returns -ETIME.
 */
int gpu_monitor__read(struct gpu_monitor *monitor, double most_age_s,
                      bool (*is_listed)(void *context, pid_t pid), void *context, struct nvml *out,
                      double *took_s);

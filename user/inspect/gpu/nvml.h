/* The driver's own count of GPU memory. NVML is loaded if it is there, and makes no CUDA context.
 */
#pragma once

#include "base/base.h"

struct nvml_process {
	int pid;
	int64_t used_bytes;
};

struct nvml_gpu {
	char uuid[96];
	unsigned minor; /* of /dev/nvidiaN */
	int64_t total_bytes, free_bytes;
	GArray *processes; /* struct nvml_process */
};

struct nvml {
	bool was_tried;
	void *library;
	GArray *gpus; /* struct nvml_gpu, as nvidia-smi numbers them; NULL without NVML */
};

/* Only the first call does anything. It can take seconds. */
void nvml__load(struct nvml *nvml);
void nvml__clear(struct nvml *nvml);
void nvml__refresh(const struct nvml *nvml);
/* Returns -1 if the process is not listed on that GPU. */
int64_t nvml__used_bytes(const struct nvml *nvml, int gpu, int pid);

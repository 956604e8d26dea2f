/* Which device, as nvidia-smi numbers them, each of a process's CUDA ordinals is. */
#pragma once

#include "inspect/gpu/nvml.h"

/* Sets of devices or ordinals have a bit for each. */
struct device_clues {
	char visible[1024]; /* CUDA_VISIBLE_DEVICES */
	bool has_visible;
	unsigned present; /* those whose nodes the process sees; 0 if that is not known */
	unsigned granted; /* by Slurm; 0 outside it */
	unsigned listed;  /* on which NVML lists the process */
	unsigned used;    /* the ordinals that the probes have seen */
};

/* From a list of the numbers of device nodes, such as SLURM_JOB_GPUS. */
unsigned devices__parse_minors(const struct nvml *nvml, const char *list);
/* Returns false if the clues leave it open, and index_of is a guess. */
bool devices__number(const struct nvml *nvml, const struct device_clues *clues,
                     int index_of[MAX_GPUS]);

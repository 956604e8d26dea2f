/* A stand-in for libnvidia-ml.so.1, which reads the accounts of the stand-in driver. */
#include <dirent.h>
#include <fcntl.h>
#include <nvml.h>
#include <stdio.h>
#include <unistd.h>

#include "stand_in.h"

#define MAX_PROCESSES 64

static unsigned index_of(nvmlDevice_t device)
{
	return (uintptr_t)device - 1;
}

nvmlReturn_t nvmlInit_v2(void)
{
	return getenv("STAND_IN_STATE") ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = GPUS;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
	*device = (nvmlDevice_t)(index + 1UL);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
	snprintf(uuid, length, "GPU-0000000%u", index_of(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *infos)
{
	DIR *folder = opendir(getenv("STAND_IN_STATE") ?: "");
	const struct dirent *entry;
	unsigned room = *count;

	/* As a driver does whose GPU has fallen off the bus. */
	while (folder && !faccessat(dirfd(folder), "hangs", F_OK, 0))
		usleep(10000);
	for (*count = 0; folder && *count < room && (entry = readdir(folder));) {
		int fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
		struct usage usage;

		if (read(fd, &usage, sizeof(usage)) == sizeof(usage) &&
		    usage.bytes[index_of(device)])
			infos[(*count)++] =
				(nvmlProcessInfo_t){.pid = strtoul(entry->d_name, NULL, 10),
			                            .usedGpuMemory = usage.bytes[index_of(device)]};
		close(fd);
	}
	if (folder)
		closedir(folder);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	nvmlProcessInfo_t infos[MAX_PROCESSES];
	unsigned count = MAX_PROCESSES;

	*memory = (nvmlMemory_t){.total = GPU_BYTES};
	nvmlDeviceGetComputeRunningProcesses_v3(device, &count, infos);
	while (count--)
		memory->used += infos[count].usedGpuMemory;
	memory->free = memory->total - memory->used;
	return NVML_SUCCESS;
}

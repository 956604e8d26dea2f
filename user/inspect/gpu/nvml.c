#include "inspect/gpu/nvml.h"

#include <dlfcn.h>

#define NOT_AVAILABLE UINT64_MAX

/* These parts of nvml.h are ABI, and spelled here so that building needs no CUDA. */
struct memory_info {
	uint64_t total, free, used;
};

struct process_info {
	unsigned pid;
	uint64_t used_bytes;
	unsigned gpu_instance, compute_instance;
};

static void *library;

/* Returns whether the function exists and succeeded. */
#define CALL(name, parameters, ...)                                                                \
	({                                                                                         \
		int(*function) parameters = dlsym(library, name);                                  \
		function && !function(__VA_ARGS__);                                                \
	})

static void *handle_of(unsigned index)
{
	void *handle = NULL;

	return CALL("nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), index, &handle) ? handle
	                                                                                  : NULL;
}

static void load(struct nvml *nvml)
{
	unsigned count = 0;

	/* The library would bring in the host's glibc, beside the different one that is linked in.
	 */
#ifndef STATIC_BUILD
	library = library ?: dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
#endif
	if (!library || !CALL("nvmlInit_v2", (void)) ||
	    !CALL("nvmlDeviceGetCount_v2", (unsigned *), &count))
		return;
	nvml->is_loaded = true;
	nvml->count = MIN(count, MAX_GPUS);
	for (unsigned i = 0; i < nvml->count; i++) {
		struct nvml_gpu *gpu = &nvml->gpus[i];
		void *handle = handle_of(i);

		gpu->minor = i;
		if (handle && CALL("nvmlDeviceGetUUID", (void *, char *, unsigned), handle,
		                   gpu->uuid, sizeof(gpu->uuid) - 1))
			(void)CALL("nvmlDeviceGetMinorNumber", (void *, unsigned *), handle,
			           &gpu->minor);
	}
}

static void read_gpu(void *handle, struct nvml_gpu *gpu)
{
	struct process_info infos[MAX_GPU_PROCESSES];
	unsigned count = G_N_ELEMENTS(infos);
	struct memory_info memory;

	if (CALL("nvmlDeviceGetMemoryInfo", (void *, void *), handle, &memory)) {
		gpu->total_bytes = (int64_t)memory.total;
		gpu->free_bytes = (int64_t)memory.free;
	}
	if (!CALL("nvmlDeviceGetComputeRunningProcesses_v3", (void *, unsigned *, void *), handle,
	          &count, infos) &&
	    !CALL("nvmlDeviceGetComputeRunningProcesses_v2", (void *, unsigned *, void *), handle,
	          &count, infos))
		return;
	gpu->process_count = 0;
	for (size_t i = 0; i < MIN(count, G_N_ELEMENTS(infos)); i++)
		if (infos[i].used_bytes != NOT_AVAILABLE)
			gpu->processes[gpu->process_count++] = (struct nvml_process){
				(int)infos[i].pid, (int64_t)infos[i].used_bytes};
}

void nvml__read(struct nvml *nvml)
{
	if (!nvml->is_loaded)
		load(nvml);
	for (unsigned i = 0; i < nvml->count; i++) {
		void *handle = handle_of(i);

		if (handle)
			read_gpu(handle, &nvml->gpus[i]);
	}
}

int64_t nvml__used_bytes(const struct nvml *nvml, int gpu, int pid)
{
	for (unsigned i = 0; gpu < (int)nvml->count && i < nvml->gpus[gpu].process_count; i++)
		if (nvml->gpus[gpu].processes[i].pid == pid)
			return nvml->gpus[gpu].processes[i].used_bytes;
	return -1;
}

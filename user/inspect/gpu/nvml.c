#include "inspect/gpu/nvml.h"

#include <dlfcn.h>

#include "probe_abi.h"

#define MAX_GPU_PROCESSES 512
#define NOT_AVAILABLE     UINT64_MAX

/* These parts of nvml.h are ABI, and spelled here so that building needs no CUDA. */
struct memory_info {
	uint64_t total, free, used;
};

struct process_info {
	unsigned pid;
	uint64_t used_bytes;
	unsigned gpu_instance, compute_instance;
};

/* Returns whether the function exists and succeeded. */
#define CALL(nvml, name, parameters, ...)                                                          \
	({                                                                                         \
		int(*function) parameters = dlsym((nvml)->library, name);                          \
		function && !function(__VA_ARGS__);                                                \
	})

static void *handle_of(const struct nvml *nvml, unsigned index)
{
	void *handle = NULL;

	return CALL(nvml, "nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), index, &handle)
	               ? handle
	               : NULL;
}

static void clear_gpu(void *gpu)
{
	g_array_unref(((struct nvml_gpu *)gpu)->processes);
}

void nvml__load(struct nvml *nvml)
{
	unsigned count = 0;

	if (nvml->was_tried)
		return;
	nvml->was_tried = true;
	/* The library would bring in the host's glibc, beside the different one that is linked in.
	 */
#ifndef STATIC_BUILD
	nvml->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
#endif
	if (!nvml->library || !CALL(nvml, "nvmlInit_v2", (void)) ||
	    !CALL(nvml, "nvmlDeviceGetCount_v2", (unsigned *), &count))
		return;
	nvml->gpus = array_of(struct nvml_gpu);
	g_array_set_clear_func(nvml->gpus, clear_gpu);
	for (unsigned i = 0; i < MIN(count, MAX_GPUS); i++) {
		struct nvml_gpu gpu = {.minor = i, .processes = array_of(struct nvml_process)};
		void *handle = handle_of(nvml, i);

		if (handle && CALL(nvml, "nvmlDeviceGetUUID", (void *, char *, unsigned), handle,
		                   gpu.uuid, sizeof(gpu.uuid)))
			(void)CALL(nvml, "nvmlDeviceGetMinorNumber", (void *, unsigned *), handle,
			           &gpu.minor);
		g_array_append_val(nvml->gpus, gpu);
	}
	nvml__refresh(nvml);
}

void nvml__clear(struct nvml *nvml)
{
	if (nvml->gpus)
		(void)CALL(nvml, "nvmlShutdown", (void));
	g_clear_pointer(&nvml->gpus, g_array_unref);
}

static void refresh_gpu(const struct nvml *nvml, void *handle, struct nvml_gpu *gpu)
{
	struct process_info infos[MAX_GPU_PROCESSES];
	unsigned count = G_N_ELEMENTS(infos);
	struct memory_info memory;

	if (CALL(nvml, "nvmlDeviceGetMemoryInfo", (void *, void *), handle, &memory)) {
		gpu->total_bytes = (int64_t)memory.total;
		gpu->free_bytes = (int64_t)memory.free;
	}
	if (!CALL(nvml, "nvmlDeviceGetComputeRunningProcesses_v3", (void *, unsigned *, void *),
	          handle, &count, infos) &&
	    !CALL(nvml, "nvmlDeviceGetComputeRunningProcesses_v2", (void *, unsigned *, void *),
	          handle, &count, infos))
		return;
	g_array_set_size(gpu->processes, 0);
	for (size_t i = 0; i < MIN(count, G_N_ELEMENTS(infos)); i++) {
		struct nvml_process process = {(int)infos[i].pid, (int64_t)infos[i].used_bytes};

		if (infos[i].used_bytes != NOT_AVAILABLE)
			g_array_append_val(gpu->processes, process);
	}
}

void nvml__refresh(const struct nvml *nvml)
{
	for (unsigned i = 0; nvml->gpus && i < nvml->gpus->len; i++) {
		void *handle = handle_of(nvml, i);

		if (handle)
			refresh_gpu(nvml, handle, &g_array_index(nvml->gpus, struct nvml_gpu, i));
	}
}

int64_t nvml__used_bytes(const struct nvml *nvml, int gpu, int pid)
{
	if (!nvml->gpus || gpu >= (int)nvml->gpus->len)
		return -1;
	array_for_each (struct nvml_process, process,
	                g_array_index(nvml->gpus, struct nvml_gpu, gpu).processes)
		if (process->pid == pid)
			return process->used_bytes;
	return -1;
}

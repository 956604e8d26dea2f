/*
 * Calls every CUDA function that memtrace probes: once to keep the block, once to free it, once
 * to fail, and once with a free that fails. test_cuda_calls.py has the sums.
 */
#include "../programs/program.h"
#include "stand_in.h"

#define MIB (1 << 20)

static const struct cudaChannelFormatDesc two_floats = {32, 32, 0, 0, cudaChannelFormatKindFloat};
static const struct cudaExtent box = {16, 8, 4};
static const CUDA_ARRAY_DESCRIPTOR plane = {10, 7, CU_AD_FORMAT_HALF, 4};
static const CUDA_ARRAY3D_DESCRIPTOR volume = {16, 8, 4, CU_AD_FORMAT_FLOAT, 1, 0};
static const CUDA_ARRAY3D_DESCRIPTOR layers = {
	16, 8, 4, CU_AD_FORMAT_UNSIGNED_INT8, 1, CUDA_ARRAY3D_LAYERED};
static const CUmemAllocationProp on_gpu_2 = {
	.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 2}};
static const CUmemAllocationProp on_host = {.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};

static union {
	void *p;
	CUdeviceptr d;
	struct cudaPitchedPtr pitched;
	cudaArray_t array;
	cudaMipmappedArray_t mipmap;
	CUarray driver_array;
	CUmipmappedArray driver_mipmap;
} b;
static size_t pitch;

static void *fresh(void)
{
	static uintptr_t next = 1 << 30;

	b.p = (void *)(next += MIB);
	return b.p;
}

#define FAILING(call)                                                                              \
	(stand_in_failure = CUDA_ERROR_INVALID_VALUE, (void)(call), stand_in_failure = CUDA_SUCCESS)

/* Two of its four blocks stay. */
#define PAIR(name, allocate, release)                                                              \
	static SITE void by_##name(void)                                                           \
	{                                                                                          \
		for (int i = 0; i < 4; i++) {                                                      \
			stand_in_failure = i == 1 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;       \
			b.p = (void *)(0x1000 + 0x1000UL * __LINE__);                              \
			(void)(allocate);                                                          \
			stand_in_failure = i == 2 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;       \
			if (i >= 2)                                                                \
				(void)(release);                                                   \
		}                                                                                  \
		used(NULL);                                                                        \
	}

/* clang-format off */
#define PAIRS(X) \
	X(cudaMalloc, cudaMalloc(&b.p, 1001), cudaFree(b.p)) \
	X(cudaMallocManaged, cudaMallocManaged(&b.p, 1002, 1), cudaFree(b.p)) \
	X(cudaMallocAsync, cudaMallocAsync(&b.p, 1003, 0), cudaFreeAsync(b.p, 0)) \
	X(cudaMallocAsync_ptsz, cudaMallocAsync_ptsz(&b.p, 1004, 0), cudaFreeAsync_ptsz(b.p, 0)) \
	X(cudaMallocFromPoolAsync, cudaMallocFromPoolAsync(&b.p, 1005, 0, 0), cudaFree(b.p)) \
	X(cudaMallocFromPoolAsync_ptsz, cudaMallocFromPoolAsync_ptsz(&b.p, 1006, 0, 0), cudaFree(b.p)) \
	X(cudaMallocPitch, cudaMallocPitch(&b.p, &pitch, 600, 3), cudaFree(b.p)) \
	X(cudaMalloc3D, cudaMalloc3D(&b.pitched, box), cudaFree(b.p)) \
	X(cudaMallocArray, cudaMallocArray(&b.array, &two_floats, 100, 0, 0), cudaFreeArray(b.array)) \
	X(cudaMalloc3DArray, cudaMalloc3DArray(&b.array, &two_floats, box, 0), cudaFreeArray(b.array)) \
	X(cudaMallocMipmappedArray, cudaMallocMipmappedArray(&b.mipmap, &two_floats, box, 99, 0), \
	  cudaFreeMipmappedArray(b.mipmap)) \
	X(cudaMallocHost, cudaMallocHost(&b.p, 1007), cudaFreeHost(b.p)) \
	X(cudaHostAlloc, cudaHostAlloc(&b.p, 1008, 0), cudaFreeHost(b.p)) \
	X(cudaHostRegister, cudaHostRegister(fresh(), 1009, 0), cudaHostUnregister(b.p)) \
	X(cuMemAlloc_v2, cuMemAlloc(&b.d, 2001), cuMemFree(b.d)) \
	X(cuMemAllocManaged, cuMemAllocManaged(&b.d, 2002, 1), cuMemFree(b.d)) \
	X(cuMemAllocAsync, cuMemAllocAsync(&b.d, 2003, 0), cuMemFreeAsync(b.d, 0)) \
	X(cuMemAllocAsync_ptsz, cuMemAllocAsync_ptsz(&b.d, 2004, 0), cuMemFreeAsync_ptsz(b.d, 0)) \
	X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync(&b.d, 2005, 0, 0), cuMemFree(b.d)) \
	X(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync_ptsz(&b.d, 2006, 0, 0), cuMemFree(b.d)) \
	X(cuMemAllocPitch_v2, cuMemAllocPitch(&b.d, &pitch, 100, 5, 4), cuMemFree(b.d)) \
	X(cuArrayCreate_v2, cuArrayCreate(&b.driver_array, &plane), cuArrayDestroy(b.driver_array)) \
	X(cuArray3DCreate_v2, cuArray3DCreate(&b.driver_array, &volume), cuArrayDestroy(b.driver_array)) \
	X(cuMipmappedArrayCreate, cuMipmappedArrayCreate(&b.driver_mipmap, &layers, 2), \
	  cuMipmappedArrayDestroy(b.driver_mipmap)) \
	X(cuMemAllocHost_v2, cuMemAllocHost(&b.p, 2007), cuMemFreeHost(b.p)) \
	X(cuMemHostAlloc, cuMemHostAlloc(&b.p, 2008, 0), cuMemFreeHost(b.p)) \
	X(cuMemHostRegister_v2, cuMemHostRegister(fresh(), 2009, 0), cuMemHostUnregister(b.p)) \
	X(cuMemCreate, cuMemCreate(&b.d, 2 * MIB, &on_gpu_2, 0), cuMemRelease(b.d)) \
	X(cuMemCreate_on_host, cuMemCreate(&b.d, 4 * MIB, &on_host, 0), cuMemRelease(b.d))
/* clang-format on */

PAIRS(PAIR)

/* Five handles are mapped side by side and released. One is unmapped by a call that fails. */
static SITE void by_cuMemCreate_with_views(void)
{
	CUdeviceptr range;

	cuMemAddressReserve(&range, 64 * MIB, 0, 0, 0);
	for (size_t i = 0; i < 6; i++) {
		cuMemCreate(&b.d, 2 * MIB, &on_gpu_2, 0);
		if (i < 5)
			cuMemMap(range + 2 * i * MIB, 2 * MIB, 0, b.d, 0);
		else
			FAILING(cuMemMap(range + 2 * i * MIB, 2 * MIB, 0, b.d, 0));
		cuMemRelease(b.d);
	}
	cuMemUnmap(range, 6 * MIB);
	FAILING(cuMemUnmap(range + 6 * MIB, 2 * MIB));
}

/* As NCCL does, it looks the handle up again and releases that. The view still holds the memory. */
static SITE void by_cuMemCreate_retained(void)
{
	CUmemGenericAllocationHandle again;
	CUdeviceptr range;

	cuMemAddressReserve(&range, 64 * MIB, 0, 0, 0);
	for (size_t i = 0; i < 3; i++) {
		cuMemCreate(&b.d, 2 * MIB, &on_gpu_2, 0);
		cuMemMap(range + 2 * i * MIB, 2 * MIB, 0, b.d, 0);
		cuMemRetainAllocationHandle(&again, (void *)(range + 2 * i * MIB));
		FAILING(cuMemRetainAllocationHandle(&again, (void *)(range + 2 * i * MIB)));
		cuMemRelease(again);
		cuMemRelease(b.d);
	}
	cuMemUnmap(range, 2 * MIB);
}

/* Each kind of reset clears gpu 3 and no other, unless it fails. */
static SITE void by_cudaMalloc_after_resets(int kind)
{
	cudaSetDevice(3);
	FAILING(cudaSetDevice(0));
	for (int i = 0; i < 3; i++) {
		cudaMalloc(&b.p, 3001);
		stand_in_failure = i ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
		if (kind == 'r')
			cudaDeviceReset();
		else if (kind == 'p')
			cuDevicePrimaryCtxReset(3);
		else
			cuCtxDestroy(NULL);
		stand_in_failure = CUDA_SUCCESS;
	}
	used(NULL);
}

int main(int argc, char **argv)
{
	say("READY");
	await_line();
	cudaSetDevice(1);
#define RUN(name, allocate, release) by_##name();
	PAIRS(RUN)
	by_cuMemCreate_with_views();
	by_cuMemCreate_retained();
	by_cudaMalloc_after_resets(argc > 1 ? argv[1][0] : 'r');
	say("DONE");
	await_line();
	printf("REFUSED %d\n", cudaMalloc(&b.p, 9ULL << 30)); /* refused */
	fflush(stdout);
	await_line();
	return 0;
}

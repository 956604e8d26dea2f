/* Calls NVIDIA's real runtime. Without a driver each call fails, and leaves its output as it was.
 */
#include <cuda_runtime_api.h>

#include "../programs/program.h"

int main(void)
{
	void *block = (void *)0x7000000;
	size_t pitch = 512;
	int failed = 0;

	say("READY");
	await_line();
	failed += cudaMalloc(&block, 1000) != cudaSuccess;
	failed += cudaMallocManaged(&block, 1000, 1) != cudaSuccess;
	failed += cudaMallocAsync(&block, 1000, 0) != cudaSuccess;
	failed += cudaMallocPitch(&block, &pitch, 10, 10) != cudaSuccess;
	failed += cudaMallocHost(&block, 1000) != cudaSuccess;
	printf("FAILED %d\n", failed);
	fflush(stdout);
	await_line();
	return 0;
}

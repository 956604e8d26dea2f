/*
 * Calls PyTorch's out-of-memory hook, first as a convolution's search for a plan does, and then for
 * good. The real search needs cuDNN and a GPU.
 */
#include "../programs/program.h"

namespace c10
{
struct Device {
	signed char type, index;
};

void reportOutOfMemoryToProfiler(long bytes, size_t allocated, size_t reserved, Device device);
} // namespace c10

namespace at::native
{
SITE void run_single_conv()
{
	c10::reportOutOfMemoryToProfiler(4L << 30, 0, 0, {1, 0});
	used(nullptr);
}
} // namespace at::native

int main()
{
	say("READY");
	await_line();
	at::native::run_single_conv();
	say("RETRIED");
	await_line();
	c10::reportOutOfMemoryToProfiler(1 << 20, 0, 0, {1, 0});
	await_line();
}

#include "probe/functions.h"

#include "base/text.h"

/* clang-format off */
#define EVENT(name, family)  {name, LIBRARY_NONE, family, {.action = KERNEL_EVENT}}
#define HEAP(name, ...)      {name, LIBRARY_LIBC, FAMILY_HEAP, {__VA_ARGS__}}
#define MAPPING(name, ...)   {name, LIBRARY_LIBC, FAMILY_MAPPING, {__VA_ARGS__}}
#define PEAK(name, family, call) {name, LIBRARY_LIBC, family, {.action = (call)}}
#define SYSCALL(...) \
	MAPPING("syscall", __VA_ARGS__, .whole_pages = true, .may_throw = true, .is_syscall = true)
#define WRITE(name, fd_arg)  {name, LIBRARY_LIBC, FAMILY_FILE, {CALL_WRITE, .address_arg = (fd_arg)}}
#define FOREIGN(name, ...)   {name, LIBRARY_ALLOCATOR, FAMILY_HEAP, {__VA_ARGS__, .is_foreign = true}}
#define DELETE(name)         FOREIGN(name, CALL_FREE, .address_arg = 1)
#define NEW(name)            FOREIGN(name, CALL_ALLOCATE, .size_arg = 1, .may_throw = true)
#define RUNTIME(name, ...)   {name, LIBRARY_CUDART, FAMILY_CUDA, {__VA_ARGS__}}
#define DRIVER(name, ...)    {name, LIBRARY_CUDA, FAMILY_CUDA, {__VA_ARGS__}}
#define TENSOR(suffix, device) \
	{"_ZN3c1027reportMemoryUsageToProfiler" suffix, LIBRARY_C10, FAMILY_TENSOR, \
	 {CALL_TENSOR, .address_arg = 1, .device_arg = (device)}}
#define NO_ROOM(suffix) \
	{"_ZN3c1027reportOutOfMemoryToProfiler" suffix, LIBRARY_C10, FAMILY_RARE, \
	 {.action = CALL_OUT_OF_MEMORY}}

#define GIVES        CUDA_ALLOCATE, .result_arg = 1
#define GIVES_ARRAY  GIVES, .key_space = KEY_ARRAY
#define TAKES(space) CUDA_FREE, .address_arg = 1, .key_space = (space)

/* Unless may_throw is set, an exception through a row that allocates would abort the target. */
const struct function functions[] = {
	[ROW_FAULT] = EVENT("page fault", FAMILY_FAULT),
	[ROW_THREAD] = EVENT("new thread", FAMILY_SPAWN),
	[ROW_PROCESS] = EVENT("new process", FAMILY_SPAWN),
	[ROW_DEATH] = EVENT("fatal signal", FAMILY_RARE),
	{"_dl_debug_state", LIBRARY_LOADER, FAMILY_RARE, {.action = CALL_LOAD_LIBRARY}},

	MAPPING("munmap", CALL_UNMAP, .address_arg = 1, .size_arg = 2),
	MAPPING("mremap", CALL_REMAP, .address_arg = 1, .size_arg = 3, .whole_pages = true),
	MAPPING("mmap", CALL_MAP, .size_arg = 2, .whole_pages = true),
	/* It may also be clone or sigreturn, which no return probe survives. */
	SYSCALL(CALL_MAP, .size_arg = 2),
	SYSCALL(CALL_REMAP, .address_arg = 1, .size_arg = 3),

	PEAK("munmap", FAMILY_MAPPING_PEAK, CALL_GIVE_BACK),
	PEAK("mremap", FAMILY_MAPPING_PEAK, CALL_ASK_TO_REMAP),
	PEAK("mmap", FAMILY_MAPPING_PEAK, CALL_ASK_TO_MAP),
	PEAK("madvise", FAMILY_HEAP_PEAK, CALL_ADVISE),
	PEAK("mprotect", FAMILY_HEAP_PEAK, CALL_ASK_TO_WRITE),
	PEAK("sbrk", FAMILY_HEAP_PEAK, CALL_MOVE_BREAK),

	WRITE("write", 1),
	WRITE("pwrite64", 1),
	WRITE("writev", 1),
	WRITE("sendfile", 1),
	WRITE("copy_file_range", 3),
	WRITE("ftruncate", 1),
	WRITE("fallocate", 1),
	WRITE("posix_fallocate64", 1),

	RUNTIME("cudaFree", TAKES(KEY_ADDRESS)),
	RUNTIME("cudaFreeAsync", TAKES(KEY_ADDRESS)),
	RUNTIME("cudaFreeAsync_ptsz", TAKES(KEY_ADDRESS)),
	RUNTIME("cudaFreeHost", TAKES(KEY_ADDRESS)),
	RUNTIME("cudaHostUnregister", TAKES(KEY_REGISTERED)),
	RUNTIME("cudaFreeArray", TAKES(KEY_ARRAY)),
	RUNTIME("cudaFreeMipmappedArray", TAKES(KEY_ARRAY)),
	RUNTIME("cudaDeviceReset", .action = CUDA_RESET),
	RUNTIME("cudaSetDevice", CUDA_SET_DEVICE, .device_arg = 1),
	RUNTIME("cudaMalloc", GIVES),
	RUNTIME("cudaMallocManaged", GIVES),
	RUNTIME("cudaMallocAsync", GIVES),
	RUNTIME("cudaMallocAsync_ptsz", GIVES),
	RUNTIME("cudaMallocFromPoolAsync", GIVES),
	RUNTIME("cudaMallocFromPoolAsync_ptsz", GIVES),
	RUNTIME("cudaMallocPitch", GIVES, .shape = SHAPE_PITCH),
	RUNTIME("cudaMalloc3D", GIVES, .shape = SHAPE_PITCH_3D),
	RUNTIME("cudaMallocArray", GIVES_ARRAY, .shape = SHAPE_ARRAY),
	RUNTIME("cudaMalloc3DArray", GIVES_ARRAY, .shape = SHAPE_ARRAY_3D),
	RUNTIME("cudaMallocMipmappedArray", GIVES_ARRAY, .shape = SHAPE_MIPMAP),
	RUNTIME("cudaMallocHost", GIVES, .is_pinned = true),
	RUNTIME("cudaHostAlloc", GIVES, .is_pinned = true),
	RUNTIME("cudaHostRegister", CUDA_ALLOCATE, .key_space = KEY_REGISTERED),

	DRIVER("cuMemFree_v2", TAKES(KEY_ADDRESS)),
	DRIVER("cuMemFreeAsync", TAKES(KEY_ADDRESS)),
	DRIVER("cuMemFreeAsync_ptsz", TAKES(KEY_ADDRESS)),
	DRIVER("cuMemFreeHost", TAKES(KEY_ADDRESS)),
	DRIVER("cuMemHostUnregister", TAKES(KEY_REGISTERED)),
	DRIVER("cuArrayDestroy", TAKES(KEY_ARRAY)),
	DRIVER("cuMipmappedArrayDestroy", TAKES(KEY_ARRAY)),
	DRIVER("cuMemRelease", TAKES(KEY_HANDLE)),
	DRIVER("cuMemUnmap", CUDA_UNMAP, .address_arg = 1, .key_space = KEY_VIEW),
	DRIVER("cuCtxDestroy_v2", .action = CUDA_RESET),
	DRIVER("cuDevicePrimaryCtxReset_v2", CUDA_RESET, .device_arg = 1),
	DRIVER("cuMemRetainAllocationHandle", CUDA_RETAIN, .result_arg = 1),
	DRIVER("cuMemMap", CUDA_MAP, .key_space = KEY_VIEW),
	DRIVER("cuMemCreate", GIVES, .key_space = KEY_HANDLE),
	DRIVER("cuMemAlloc_v2", GIVES),
	DRIVER("cuMemAllocManaged", GIVES),
	DRIVER("cuMemAllocAsync", GIVES),
	DRIVER("cuMemAllocAsync_ptsz", GIVES),
	DRIVER("cuMemAllocFromPoolAsync", GIVES),
	DRIVER("cuMemAllocFromPoolAsync_ptsz", GIVES),
	DRIVER("cuMemAllocPitch_v2", GIVES, .shape = SHAPE_PITCH),
	DRIVER("cuArrayCreate_v2", GIVES_ARRAY, .shape = SHAPE_DRIVER_ARRAY),
	DRIVER("cuArray3DCreate_v2", GIVES_ARRAY, .shape = SHAPE_DRIVER_ARRAY_3D),
	DRIVER("cuMipmappedArrayCreate", GIVES_ARRAY, .shape = SHAPE_DRIVER_MIPMAP),
	DRIVER("cuMemAllocHost_v2", GIVES, .is_pinned = true),
	DRIVER("cuMemHostAlloc", GIVES, .is_pinned = true),
	DRIVER("cuMemHostRegister_v2", CUDA_ALLOCATE, .key_space = KEY_REGISTERED),

	NO_ROOM("ElllNS_6DeviceE"),     /* PyTorch 1.13 */
	NO_ROOM("ElmmNS_6DeviceE"),     /* from 2.0 */
	TENSOR("EPvlNS_6DeviceE", 3),   /* 1.8 and 1.9 */
	TENSOR("EPvlllNS_6DeviceE", 5), /* 1.10 to 1.13 */
	TENSOR("EPvlmmNS_6DeviceE", 5), /* from 2.0 */

	DELETE("free"),
	DELETE("dallocx"),
	DELETE("sdallocx"),
	DELETE("_ZdlPv"),
	DELETE("_ZdaPv"),
	DELETE("_ZdlPvm"),
	DELETE("_ZdaPvm"),
	DELETE("_ZdlPvSt11align_val_t"),
	DELETE("_ZdaPvSt11align_val_t"),
	DELETE("_ZdlPvmSt11align_val_t"),
	DELETE("_ZdaPvmSt11align_val_t"),
	FOREIGN("realloc", CALL_REALLOCATE, .address_arg = 1, .size_arg = 2),
	FOREIGN("rallocx", CALL_REALLOCATE, .address_arg = 1, .size_arg = 2),
	FOREIGN("posix_memalign", CALL_ALLOCATE, .result_arg = 1, .size_arg = 3),
	FOREIGN("aligned_alloc", CALL_ALLOCATE, .size_arg = 2),
	FOREIGN("memalign", CALL_ALLOCATE, .size_arg = 2),
	FOREIGN("valloc", CALL_ALLOCATE, .size_arg = 1),
	FOREIGN("calloc", CALL_ALLOCATE, .count_arg = 1, .size_arg = 2),
	FOREIGN("mallocx", CALL_ALLOCATE, .size_arg = 1),
	FOREIGN("malloc", CALL_ALLOCATE, .size_arg = 1),
	NEW("_Znwm"),
	NEW("_Znam"),
	NEW("_ZnwmRKSt9nothrow_t"),
	NEW("_ZnamRKSt9nothrow_t"),
	NEW("_ZnwmSt11align_val_t"),
	NEW("_ZnamSt11align_val_t"),

	HEAP("free", CALL_FREE, .address_arg = 1),
	HEAP("realloc", CALL_REALLOCATE, .address_arg = 1, .size_arg = 2),
	HEAP("posix_memalign", CALL_ALLOCATE, .result_arg = 1, .size_arg = 3),
	HEAP("aligned_alloc", CALL_ALLOCATE, .size_arg = 2),
	HEAP("memalign", CALL_ALLOCATE, .size_arg = 2),
	HEAP("valloc", CALL_ALLOCATE, .size_arg = 1),
	HEAP("pvalloc", CALL_ALLOCATE, .size_arg = 1, .whole_pages = true),
	HEAP("calloc", CALL_ALLOCATE, .count_arg = 1, .size_arg = 2),
	HEAP("malloc", CALL_ALLOCATE, .size_arg = 1),
};
/* clang-format on */

const size_t function_count = G_N_ELEMENTS(functions);
G_STATIC_ASSERT(G_N_ELEMENTS(functions) <= MAX_FUNCTIONS);

#define ROWS_WHERE(condition)                                                                      \
	({                                                                                         \
		function_set set = 0;                                                              \
                                                                                                   \
		for (const struct function *row = functions; row < functions + function_count;     \
		     row++)                                                                        \
			set |= (condition) ? FUNCTION_BIT(row - functions) : 0;                    \
		set;                                                                               \
	})

function_set functions__of_family(enum family family)
{
	return ROWS_WHERE(row->family == family);
}

function_set functions__of_library(enum library library)
{
	return ROWS_WHERE(row->library == library);
}

function_set functions__with_action(enum call_action action)
{
	return ROWS_WHERE(row->spec.action == action);
}

function_set functions__of_syscall(void)
{
	return ROWS_WHERE(row->spec.is_syscall);
}

function_set functions__releasing(void)
{
	return ROWS_WHERE((row->spec.address_arg && row->family != FAMILY_FILE) ||
	                  row->spec.is_syscall || row->family == FAMILY_FAULT);
}

enum library functions__library_of(const char *path)
{
	/* Wheels put a hash in the names of the libraries that they bundle. */
	static const struct {
		const char *pattern;
		enum library library;
	} names[] = {
		{"libc.so.6*", LIBRARY_LIBC},
		{"libc-2.*.so*", LIBRARY_LIBC},
		{"ld-linux-x86-64.so*", LIBRARY_LOADER},
		{"ld-2.*.so*", LIBRARY_LOADER},
		{"libjemalloc*.so*", LIBRARY_ALLOCATOR},
		{"libtcmalloc*.so*", LIBRARY_ALLOCATOR},
		{"libmimalloc*.so*", LIBRARY_ALLOCATOR},
		{"libcudart*.so*", LIBRARY_CUDART},
		{"libcuda.so*", LIBRARY_CUDA},
		{"libc10.so*", LIBRARY_C10},
		{"libc10-*.so*", LIBRARY_C10},
	};

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (g_pattern_match_simple(names[i].pattern, text__basename(path)))
			return names[i].library;
	return LIBRARY_NONE;
}

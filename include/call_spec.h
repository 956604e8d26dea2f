/* Describes a probed function to the one BPF program that serves them all. */
#pragma once

#define MAX_FUNCTIONS 128

/*
 * Each probe's cookie names its process and function, so the programs need no pid and work in any
 * pid namespace. The low half of the probe's address tells an entry from a return.
 */
#define COOKIE(slot, function, address)                                                            \
	((__u64)(function) << 48 | (__u64)(slot) << 32 | (__u32)(address))
#define COOKIE_FUNCTION(cookie) ((__u32)((cookie) >> 48) % MAX_FUNCTIONS)
#define COOKIE_SLOT(cookie)     ((__u32)((cookie) >> 32) & 0xffff)
/* The probe is on one of the function's `ret` instructions. */
#define COOKIE_AT_RET (1ULL << 63)

/* The table's first rows stand for the kernel's own events. */
enum {
	ROW_FAULT,
	ROW_THREAD,
	ROW_PROCESS,
	ROW_DEATH,
};

enum call_action {
	CALL_ALLOCATE,
	CALL_REALLOCATE,
	CALL_MAP,
	CALL_REMAP,

	CUDA_ALLOCATE,
	CUDA_FREE,
	CUDA_RETAIN,
	CUDA_MAP,
	CUDA_UNMAP,
	CUDA_SET_DEVICE,
	CUDA_RESET,

	/* From here on, the entry tells everything. */
	CALL_FREE,
	CALL_UNMAP,
	CALL_LOAD_LIBRARY,
	CALL_WRITE,
	CALL_TENSOR,
	CALL_OUT_OF_MEMORY,
	CALL_ASK_TO_MAP,
	CALL_ASK_TO_REMAP,
	CALL_ASK_TO_WRITE,
	CALL_MOVE_BREAK,
	CALL_GIVE_BACK,
	CALL_ADVISE,
	KERNEL_EVENT,
};

/* How a CUDA call gives its size. */
enum shape {
	SHAPE_BYTES,
	SHAPE_PITCH,
	SHAPE_PITCH_3D,
	SHAPE_ARRAY,
	SHAPE_ARRAY_3D,
	SHAPE_MIPMAP,
	SHAPE_DRIVER_ARRAY,
	SHAPE_DRIVER_ARRAY_3D,
	SHAPE_DRIVER_MIPMAP,
};

/* Keys of different spaces may be the same number. */
enum key_space {
	KEY_ADDRESS,
	KEY_REGISTERED,
	KEY_ARRAY,
	KEY_HANDLE, /* physical memory, from cuMemCreate */
	KEY_VIEW,   /* an address at which a handle is mapped */
	KEY_TENSOR,
	KEY_INODE,
};

/* What a function does. Arguments count from 1; 0 means that there is none. */
struct call_spec {
	__u8 action;
	__u8 size_arg;
	__u8 count_arg;   /* multiplies the size */
	__u8 address_arg; /* the block that is released, or the file that is written */
	__u8 result_arg;  /* receives the address, while the function returns 0 for success */
	__u8 device_arg;
	__u8 whole_pages;
	__u8 is_foreign;
	/* An exception through a return probe aborts the target, so its `ret`s are probed instead.
	 */
	__u8 may_throw;
	/* syscall(2). The row stands for mmap, and the next one for mremap; arguments are the
	 * kernel's. */
	__u8 is_syscall;
	__u8 is_pinned;
	__u8 shape;
	__u8 key_space;
};

static inline __attribute__((always_inline)) int
call_needs_return(const volatile struct call_spec *spec)
{
	return spec->action < CALL_FREE && !spec->may_throw;
}

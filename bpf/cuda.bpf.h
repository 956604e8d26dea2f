/* The CUDA runtime and driver, and the reports of PyTorch's caching allocator. */
#pragma once

#include "cuda_size.bpf.h"

#define CUDA_OUT_OF_MEMORY 2
#define LOCATION_DEVICE    1
#define TORCH_DEVICE_CUDA  1
#define MAX_VIEWS_AT_ONCE  1024

static __always_inline __u64 thread_key(const struct probe_process *process)
{
	return (__u64)process->generation << 32 | (__u32)bpf_get_current_pid_tgid();
}

static __always_inline __u32 known_gpu(__u32 ordinal)
{
	return ordinal < MAX_GPUS ? ordinal : UNKNOWN_GPU;
}

static __always_inline __u32 current_gpu(const struct probe_process *process)
{
	__u64 key = thread_key(process);
	const struct gpu_choice *choice = bpf_map_lookup_elem(&thread_gpus, &key);

	/* In a gap in that function's probe, the thread may have chosen another. */
	if (!choice ||
	    choice->epoch < process->settings.probed_since[choice->function % MAX_FUNCTIONS])
		return UNKNOWN_GPU;
	return choice->gpu;
}

static __always_inline void note_failure(const struct probe_process *process,
                                         struct gpu_failure *failure, __u64 bytes, __u32 gpu,
                                         __u64 stack_id)
{
	failure->bytes = bytes;
	failure->gpu = gpu;
	failure->stack_id = stack_id;
	__sync_fetch_and_add(&failure->count, 1);
	wake_user_space(process);
}

static __always_inline void begin_allocation(struct call *call, __u64 cookie, const struct hit *hit)
{
	const volatile struct call_spec *spec = SPEC(cookie);
	int is_pinned = spec->is_pinned;

	call->bytes = cuda_request_size(cookie, hit);
	if (spec->shape == SHAPE_PITCH || spec->shape == SHAPE_PITCH_3D)
		call->detail = spec->shape == SHAPE_PITCH ? hit->second : hit->first + 8;
	if (spec->key_space == KEY_HANDLE) {
		/* CUmemAllocationProp has the location's type and ordinal here. */
		__u64 location = read_user_word(hit->third + 8);

		is_pinned = (__u32)location != LOCATION_DEVICE;
		call->gpu = is_pinned ? call->gpu : known_gpu(location >> 32);
	}
	if (spec->key_space == KEY_REGISTERED)
		call->account = ACCOUNT_REGISTERED;
	else
		call->account = is_pinned ? ACCOUNT_PINNED : ACCOUNT_CUDA + call->gpu;
}

/* Returns whether the call's return is needed. */
__noinline int cuda_begin(__u64 cookie, const struct hit *hit)
{
	const volatile struct call_spec *spec = SPEC(cookie);
	struct probe_process *process = process_of(cookie);
	struct call *call = process && hit ? call_begin(process, cookie, hit) : 0;

	if (!call)
		return 0;
	call->gpu = spec->device_arg ? known_gpu(argument(hit, spec->device_arg))
	                             : current_gpu(process);
	call->old_key.address = hit->first;
	call->old_key.space = spec->key_space;
	if (spec->action == CUDA_ALLOCATE) {
		begin_allocation(call, cookie, hit);
	} else if (spec->action == CUDA_FREE && spec->key_space != KEY_HANDLE) {
		/* Now, since another thread may be given the address before the return. */
		call->flags = release_block(cookie, &call->old_key, &call->old, TABLE_CUDA);
		call_lend(call, 1);
	} else {
		call->bytes = hit->second;
		call->detail = hit->fourth;
	}
	return 1;
}

static __always_inline void end_allocation(struct probe_process *process, __u64 cookie,
                                           const struct hit *hit, const struct call *call)
{
	struct block block = {.bytes = call->bytes,
	                      .epoch = call->epoch,
	                      .account = call->account,
	                      .gpu = call->gpu,
	                      .detail = 1};
	struct block_key key = call->old_key;

	if (call->result_address)
		key.address = read_user_word(call->result_address);
	if (call->detail)
		block.bytes *= read_user_word(call->detail);
	block.extent_bytes = block.bytes;
	if (block.bytes == process->failures[0].bytes)
		process->failures[0].gpu |= GPU_RECOVERED;
	if (!block.bytes || !is_wanted(process, block.account))
		return;
	block.stack_id = take_stack(&hit->caller, cookie, FAMILY_CUDA);
	record_block(cookie, &key, &block, TABLE_CUDA);
}

/* Physical memory lasts until each reference to its handle is released and its last view is
 * unmapped. */
__noinline int add_reference(__u64 cookie, __u32 generation, __u64 handle, __s64 change)
{
	struct block_key key = {handle, generation, KEY_HANDLE};
	struct block *block = bpf_map_lookup_elem(&cuda_blocks, &key);

	if (block && !__sync_add_and_fetch(&block->detail, change))
		release_block(cookie, &key, 0, TABLE_CUDA);
	return block != 0;
}

/* Returns the size of the view that started at address, or 0 if there is none. */
__noinline __u64 unmap_view(__u64 cookie, __u32 generation, __u64 address)
{
	struct block_key key = {address, generation, KEY_VIEW};
	struct block *view = bpf_map_lookup_elem(&cuda_blocks, &key);
	struct probe_process *process = process_of(cookie);
	__u64 bytes;

	if (!view || !process)
		return 0;
	bytes = view->extent_bytes;
	add_reference(cookie, generation, view->detail, -1);
	if (!bpf_map_delete_elem(&cuda_blocks, &key))
		__sync_fetch_and_add(&process->entries, -1);
	return bytes;
}

__noinline int unmap_views(__u64 cookie, __u32 generation, __u64 address, __u64 end)
{
	for (int i = 0; i < MAX_VIEWS_AT_ONCE && address < end; i++) {
		__u64 bytes = unmap_view(cookie, generation, address);

		if (!bytes)
			break;
		address += bytes;
	}
	return 0;
}

struct reset {
	struct probe_process *process;
	__u32 gpu;
};

/* A block whose device is not known goes too: better to miss it than to blame freed memory. */
static long reset_block(void *map, const struct block_key *found, const struct block *block,
                        struct reset *reset)
{
	struct block_key key = *found;
	struct block gone;

	(void)map;
	if (key.generation == reset->process->generation && key.space != KEY_HANDLE &&
	    key.space != KEY_VIEW &&
	    (block->gpu == reset->gpu || block->gpu == UNKNOWN_GPU || reset->gpu == UNKNOWN_GPU))
		block_take(reset->process, &key, &gone, TABLE_CUDA);
	return 0;
}

__noinline int reset_gpu(__u64 cookie, __u32 gpu)
{
	struct reset reset = {process_of(cookie), gpu};

	if (reset.process)
		bpf_for_each_map_elem(&cuda_blocks, reset_block, &reset, 0);
	return 0;
}

/* A view holds no memory of its own, so it is in no total. */
static __always_inline void map_view(struct probe_process *process, __u64 cookie, struct call *call)
{
	call->old.extent_bytes = call->bytes;
	call->old.detail = call->detail;
	call->old.account = ACCOUNT_CUDA;
	if (!has_room(process) ||
	    bpf_map_update_elem(&cuda_blocks, &call->old_key, &call->old, BPF_ANY)) {
		count_drop(process, DROP_BLOCKS);
		return;
	}
	__sync_fetch_and_add(&process->entries, 1);
	add_reference(cookie, process->generation, call->detail, 1);
}

__noinline int cuda_end(__u64 cookie, const struct hit *hit)
{
	const volatile struct call_spec *spec = SPEC(cookie);
	struct probe_process *process = process_of(cookie);
	struct call *call = call_current();
	__u64 thread;
	struct gpu_choice choice;

	if (!process || !hit || !call)
		return 0;
	if ((__u32)hit->returned) {
		if (spec->action == CUDA_FREE && call->flags)
			record_block(cookie, &call->old_key, &call->old, TABLE_CUDA);
		if (spec->action == CUDA_ALLOCATE && call->account >= ACCOUNT_CUDA &&
		    (__u32)hit->returned == CUDA_OUT_OF_MEMORY)
			note_failure(process, &process->failures[0], call->detail ? 0 : call->bytes,
			             call->gpu, take_stack(&hit->caller, cookie, FAMILY_RARE));
		return 0;
	}
	switch (spec->action) {
	case CUDA_ALLOCATE:
		end_allocation(process, cookie, hit, call);
		break;
	case CUDA_FREE:
		if (spec->key_space == KEY_HANDLE)
			call->flags = add_reference(cookie, process->generation,
			                            call->old_key.address, -1);
		if (!call->flags && call->old_key.address)
			__sync_fetch_and_add(&process->unknown_frees, 1);
		break;
	case CUDA_RETAIN:
		add_reference(cookie, process->generation, read_user_word(call->result_address), 1);
		break;
	case CUDA_MAP:
		map_view(process, cookie, call);
		break;
	case CUDA_UNMAP:
		unmap_views(cookie, process->generation, call->old_key.address,
		            call->old_key.address + call->bytes);
		break;
	case CUDA_SET_DEVICE:
		thread = thread_key(process);
		choice = (struct gpu_choice){call->epoch, call->function, call->gpu};
		bpf_map_update_elem(&thread_gpus, &thread, &choice, BPF_ANY);
		break;
	default:
		reset_gpu(cookie, call->gpu);
	}
	return 0;
}

/* A c10::Device is a type and an index, a byte each. Returns UNKNOWN_GPU for other types. */
static __always_inline __u32 gpu_of_device(__u64 device)
{
	return (__u8)device == TORCH_DEVICE_CUDA ? known_gpu((__u8)(device >> 8)) : UNKNOWN_GPU;
}

/* The allocator holds the device's lock, so nothing else writes its gauge meanwhile. */
static __always_inline void update_gauge(struct gauge *gauge, const struct hit *hit)
{
	gauge->allocated_bytes = hit->third;
	gauge->reserved_bytes = hit->fourth;
	if (gauge->is_fresh || gauge->allocated_bytes < gauge->low_bytes)
		gauge->low_bytes = gauge->allocated_bytes;
	gauge->is_fresh = 0;
	gauge->reports++;
}

__noinline int on_tensor(__u64 cookie, const struct hit *hit)
{
	struct probe_process *process = process_of(cookie);
	struct block_key key = {.space = KEY_TENSOR};
	struct block block = {};
	__u32 gpu;

	if (!process || !hit)
		return 0;
	gpu = gpu_of_device(argument(hit, SPEC(cookie)->device_arg));
	if (gpu == UNKNOWN_GPU)
		return 0;
	/* Before 1.10 the device came third, and there were no totals. */
	if (SPEC(cookie)->device_arg == 5)
		update_gauge(&process->gauges[gpu % MAX_GPUS], hit);
	key.address = hit->first;
	key.generation = process->generation;
	if ((__s64)hit->second < 0)
		return release_block(cookie, &key, 0, TABLE_BLOCKS);
	block.account = ACCOUNT_TENSORS + gpu;
	if (!is_wanted(process, block.account))
		return 0;
	block.bytes = block.extent_bytes = hit->second;
	block.epoch = process->settings.epoch;
	block.stack_id = stack_at_entry(hit, cookie, FAMILY_TENSOR);
	return record_block(cookie, &key, &block, TABLE_BLOCKS);
}

static __always_inline void on_out_of_memory(struct probe_process *process, __u64 cookie,
                                             const struct hit *hit)
{
	__u32 gpu = gpu_of_device(hit->fourth);
	struct gauge *gauge = &process->gauges[gpu % MAX_GPUS];

	if (gpu == UNKNOWN_GPU)
		return;
	gauge->allocated_bytes = hit->second;
	gauge->reserved_bytes = hit->third;
	note_failure(process, &process->failures[1], hit->first, gpu,
	             stack_at_entry(hit, cookie, FAMILY_RARE));
}

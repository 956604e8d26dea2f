/* The program behind every uprobe: turns a function's entry and return into accounting. */
#include "accounting.bpf.h"
#include "stack.bpf.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

#define MAP_FIXED        0x10
#define MREMAP_FIXED     2
#define MREMAP_DONTUNMAP 4
#define MAX_ERRNO        4095
/* The governor is woken this often, so that it need not poll to stop a hot probe in time. */
#define HITS_PER_WAKE_UP 2048

/* The registers, copied because the verifier refuses a computed offset into the context. */
struct arguments {
	__u64 first, second, third, fourth;
};

static __always_inline __u64 argument(const struct arguments *args, __u8 number)
{
	switch (number) {
	case 1:
		return args->first;
	case 2:
		return args->second;
	case 3:
		return args->third;
	default:
		return 0;
	}
}

static __always_inline __u64 round_to_pages(__u64 bytes)
{
	return (bytes + PAGE_BYTES - 1) & ~(PAGE_BYTES - 1);
}

static __always_inline int is_wanted(const struct probe_process *process, __u64 request_bytes)
{
	__u32 index = size_class(chunk_bytes_for(request_bytes));

	asm volatile("" : "+r"(index));
	return process->wanted[index % SIZE_CLASSES];
}

/* Finds the chunk or the mapping that holds a block of malloc's. Returns whether it is mapped. */
static __always_inline int locate_chunk(__u64 address, struct block_key *key, __u64 *extent_bytes)
{
	struct chunk_header header = {};

	bpf_probe_read_user(&header, sizeof(header), (void *)(address - sizeof(header)));
	key->address = address;
	*extent_bytes = header.size_and_flags & ~CHUNK_FLAGS;
	if (!(header.size_and_flags & CHUNK_MAPPED))
		return 0;
	key->address = (address - sizeof(header) - header.before_bytes) & ~(PAGE_BYTES - 1);
	*extent_bytes = round_to_pages(*extent_bytes + header.before_bytes);
	return 1;
}

static __always_inline struct probe_process *process_of(__u64 cookie)
{
	__u32 slot = COOKIE_SLOT(cookie);
	struct probe_process *process = bpf_map_lookup_elem(&processes, &slot);

	return process && process->generation ? process : 0;
}

static __always_inline void charge(struct probe_process *process, __u64 cookie, __u64 since_ns)
{
	__sync_fetch_and_add(&process->usage[COOKIE_FUNCTION(cookie)].busy_ns,
	                     bpf_ktime_get_ns() - since_ns);
}

__noinline int release_range(__u64 cookie, __u64 start, __u64 bytes, struct block *released)
{
	struct probe_process *process = process_of(cookie);
	__u64 since_ns = bpf_ktime_get_ns();
	struct block last = {};

	if (!process)
		return 0;
	mappings_release(process, start, round_to_pages(bytes), &last);
	if (released)
		*released = last;
	charge(process, cookie, since_ns);
	return 0;
}

/*
 * A block is released at the entry of realloc or mremap, since another thread may be given its
 * address before the return. The call keeps it, in case of failure.
 */
static __always_inline void hold_old_block(struct probe_process *process, struct call *call,
                                           __u64 address)
{
	__u64 extent_bytes;

	call->old_is_mapping = locate_chunk(address, &call->old_key, &extent_bytes);
	if (call->old_is_mapping)
		block_take(process, &call->old_key, &call->old, 1);
	else
		block_take(process, &call->old_key, &call->old, 0);
}

static __always_inline void hold_old_range(struct call *call, __u64 cookie, __u64 start,
                                           __u64 bytes)
{
	release_range(cookie, start, bytes, &call->old);
	call->old_key.address = start;
	call->old_is_mapping = 1;
	if (call->old.extent_bytes && call->old.extent_bytes != round_to_pages(bytes))
		call->old.bytes = call->old.extent_bytes = round_to_pages(bytes);
}

static __always_inline void free_block(struct probe_process *process, __u64 address)
{
	struct block_key key = {address, process->generation};
	struct block freed;

	/* A mapped chunk is released by the munmap that follows. */
	if (address)
		block_take(process, &key, &freed, 0);
}

static __always_inline int is_nested(const struct probe_process *process, __u32 thread, __u64 sp)
{
	const struct call *outer = bpf_map_lookup_elem(&calls, &thread);

	if (!outer)
		return 0;
	/* A tail call has the same stack pointer. */
	if (sp <= outer->sp && outer->epoch == process->epoch &&
	    outer->generation == process->generation)
		return 1;
	bpf_map_delete_elem(&calls, &thread);
	return 0;
}

/* Returns whether the call's return is needed. */
__noinline int begin_call(__u64 cookie, __u64 sp, const struct arguments *args)
{
	const volatile struct call_spec *spec = &call_specs[COOKIE_FUNCTION(cookie)];
	struct probe_process *process = process_of(cookie);
	__u32 thread = bpf_get_current_pid_tgid();
	struct call call = {.sp = sp, .function = COOKIE_FUNCTION(cookie)};
	__u64 address;

	if (!process || !args)
		return 0;
	address = argument(args, spec->address_arg);
	call.bytes = argument(args, spec->size_arg);
	if (spec->count_arg)
		call.bytes *= argument(args, spec->count_arg);
	if (spec->whole_pages)
		call.bytes = round_to_pages(call.bytes);

	/*
	 * Without sessions the return trampoline is on the stack whatever we say, and would cut the
	 * stack of an mmap inside the call. So then every call is followed.
	 */
	if (use_sessions && spec->action <= CALL_REALLOCATE && !is_wanted(process, call.bytes)) {
		free_block(process, address);
		return 0;
	}
	if (is_nested(process, thread, sp))
		return 0;

	call.epoch = process->epoch;
	call.old_key.generation = call.generation = process->generation;
	call.result_address = argument(args, spec->result_arg);
	if (spec->action == CALL_REALLOCATE && address)
		hold_old_block(process, &call, address);
	else if (spec->action == CALL_REMAP && !(args->fourth & MREMAP_DONTUNMAP))
		hold_old_range(&call, cookie, address, args->second);
	/* The return cuts what a fixed mapping has replaced. */
	if (spec->action == CALL_MAP ? args->fourth & MAP_FIXED
	                             : spec->action == CALL_REMAP && args->fourth & MREMAP_FIXED)
		call.replaces = 1;
	if (!bpf_map_update_elem(&calls, &thread, &call, BPF_ANY))
		return 1;
	count_drop(process, DROP_BLOCKS);
	return 0;
}

/* Returns the address that the call produced, or 0 if it failed. */
static __always_inline __u64 result_of(const struct call *call, __u64 returned)
{
	if (call_specs[call->function % MAX_FUNCTIONS].result_arg)
		return (__u32)returned ? 0 : read_user_word(call->result_address);
	return returned >= (__u64)-MAX_ERRNO ? 0 : returned;
}

__noinline int record_block(__u64 cookie, const struct block_key *key, const struct block *block,
                            int is_mapping)
{
	struct probe_process *process = process_of(cookie);

	if (!process || !key || !block)
		return 0;
	if (is_mapping)
		block_replace(process, key, block, 1);
	else
		block_replace(process, key, block, 0);
	return 0;
}

static __always_inline void end_call(const struct pt_regs *regs, struct probe_process *process,
                                     __u64 cookie, const struct call *call)
{
	__u8 action = call_specs[call->function % MAX_FUNCTIONS].action;
	struct block block = {
		.bytes = call->bytes, .extent_bytes = call->bytes, .epoch = call->epoch};
	struct block_key key = {result_of(call, regs->ax), process->generation};
	struct task_struct *task = (void *)bpf_get_current_task();
	int is_mapping = 1;
	__u64 since_ns;

	if (!key.address) {
		/* realloc(p, 0) frees p and returns NULL. */
		if (call->old.extent_bytes && (call->bytes || action == CALL_REMAP))
			record_block(cookie, &call->old_key, &call->old, (int)call->old_is_mapping);
		return;
	}
	if (call->replaces)
		release_range(cookie, key.address, call->bytes, 0);
	if (action <= CALL_REALLOCATE)
		is_mapping = locate_chunk(key.address, &key, &block.extent_bytes);
	if (is_mapping ? !process->wanted[MAPPED_CLASS] : !is_wanted(process, call->bytes))
		return;
	/* Probes outlast an exec, and what we know of the process does not. */
	if (BPF_CORE_READ(task, mm, start_stack) != process->start_stack)
		return;

	since_ns = bpf_ktime_get_ns();
	block.stack_id = take_stack(regs, process, COOKIE(COOKIE_SLOT(cookie), call->function, 0),
	                            is_mapping);
	if (!block.stack_id)
		count_drop(process, DROP_STACKS);
	record_block(cookie, &key, &block, is_mapping);
	charge(process, cookie, since_ns);
}

static __always_inline void on_return(const struct pt_regs *regs, struct probe_process *process,
                                      __u64 cookie)
{
	__u32 thread = bpf_get_current_pid_tgid();
	const struct call *call = bpf_map_lookup_elem(&calls, &thread);

	if (!call || call->sp + 8 != regs->sp || call->generation != process->generation)
		return;
	end_call(regs, process, cookie, call);
	bpf_map_delete_elem(&calls, &thread);
}

static __always_inline int on_entry(const struct pt_regs *regs, struct probe_process *process,
                                    __u64 cookie)
{
	const volatile struct call_spec *spec = &call_specs[COOKIE_FUNCTION(cookie)];
	struct arguments args = {regs->di, regs->si, regs->dx, regs->cx};

	switch (spec->action) {
	case CALL_FREE:
		free_block(process, argument(&args, spec->address_arg));
		return 0;
	case CALL_UNMAP:
		release_range(cookie, argument(&args, spec->address_arg),
		              argument(&args, spec->size_arg), 0);
		return 0;
	case CALL_LOAD_LIBRARY:
		__sync_fetch_and_add(&process->layout, 1);
		return 0;
	default:
		return begin_call(cookie, regs->sp, &args);
	}
}

/* In a session, 1 declines the return probe. Other kinds of link must always get 0. */
SEC("uprobe")
int on_probe(struct pt_regs *regs)
{
	__u64 cookie = bpf_get_attach_cookie(regs), wake_up = 0;
	struct probe_process *process = process_of(cookie);
	struct probe_usage *usage;

	if (!process)
		return use_sessions ? 1 : 0;
	usage = &process->usage[COOKIE_FUNCTION(cookie)];
	if ((__u32)regs->ip != (__u32)cookie &&
	    call_needs_return(&call_specs[COOKIE_FUNCTION(cookie)])) {
		__sync_fetch_and_add(&usage->returns, 1);
		on_return(regs, process, cookie);
		return 0;
	}
	if (__sync_add_and_fetch(&usage->entries, 1) % HITS_PER_WAKE_UP == 0)
		bpf_ringbuf_output(&events, &wake_up, sizeof(wake_up), 0);
	return !on_entry(regs, process, cookie) && use_sessions ? 1 : 0;
}

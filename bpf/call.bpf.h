/* Pairs a function's entry with its return. Of nested calls, only the outermost counts. */
#pragma once

#include "accounting.bpf.h"
#include "stack.bpf.h"

#define SPEC(cookie) (&call_specs[COOKIE_FUNCTION(cookie)])

/* The registers, copied because the verifier refuses a computed offset into the context. */
struct hit {
	/* The caller's. At an entry, pc is left for stack_at_entry() to read. */
	struct unwind_regs caller;
	__u64 first, second, third, fourth, fifth;
	__u64 returned;
};

static __always_inline __u64 argument(const struct hit *hit, __u8 number)
{
	/* Masks and not branches, which would multiply the verifier's paths. */
	__u64 chosen = 1ULL << (number & 7);

	asm volatile("" : "+r"(chosen));
	return (hit->first & -(chosen >> 1 & 1)) | (hit->second & -(chosen >> 2 & 1)) |
	       (hit->third & -(chosen >> 3 & 1)) | (hit->fourth & -(chosen >> 4 & 1)) |
	       (hit->fifth & -(chosen >> 5 & 1));
}

#define SYSCALL_MMAP   9
#define SYSCALL_MUNMAP 11
#define SYSCALL_MREMAP 25

/* At the entry of syscall(2): takes the call's number off the arguments, and returns it. */
static __always_inline __u32 take_syscall_number(struct hit *hit)
{
	__u32 number = hit->first;

	hit->first = hit->second;
	hit->second = hit->third;
	hit->third = hit->fourth;
	hit->fourth = hit->fifth;
	return number;
}

static __always_inline __u64 round_to_pages(__u64 bytes)
{
	return (bytes + PAGE_BYTES - 1) & ~(PAGE_BYTES - 1);
}

static __always_inline __u64 stack_at_entry(const struct hit *hit, __u64 cookie, enum family family)
{
	struct unwind_regs caller = hit->caller;

	caller.pc = read_user_word(caller.sp - 8) - 1;
	return take_stack(&caller, cookie, family);
}

/* Returns the thread's new call, zeroed, or NULL if it is inside another. */
static __always_inline struct call *call_begin(struct probe_process *process, __u64 cookie,
                                               const struct hit *hit)
{
	static const struct call blank;
	__u32 thread = bpf_get_current_pid_tgid();
	struct call *call = bpf_map_lookup_elem(&calls, &thread);

	/* A tail call has the same stack pointer. A call that may throw may be long gone. */
	if (call && hit->caller.sp <= call->sp &&
	    call->epoch >= process->settings.probed_since[call->function % MAX_FUNCTIONS] &&
	    call->generation == process->generation &&
	    !call_specs[call->function % MAX_FUNCTIONS].may_throw)
		return 0;
	if (call) {
		__builtin_memset(call, 0, sizeof(*call));
	} else {
		bpf_map_update_elem(&calls, &thread, &blank, BPF_ANY);
		call = bpf_map_lookup_elem(&calls, &thread);
	}
	if (!call) {
		count_drop(process, DROP_BLOCKS);
		return 0;
	}
	call->sp = hit->caller.sp;
	call->function = COOKIE_FUNCTION(cookie);
	call->epoch = process->settings.epoch;
	call->old_key.generation = call->generation = process->generation;
	call->result_address = argument(hit, SPEC(cookie)->result_arg);
	return call;
}

static __always_inline struct call *call_current(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&calls, &thread);
}

/* Keeps the total of a call's old block, and so its stack, for as long as the call lasts. */
static __always_inline void call_lend(const struct call *call, __s64 blocks)
{
	struct total_key key = {call->old.stack_id, call->generation, call->old.account};
	struct total *total =
		key.stack_id & STACK_ID_ONE_OFF ? bpf_map_lookup_elem(&totals, &key) : 0;

	if (total)
		__sync_fetch_and_add(&total->lent, blocks);
}

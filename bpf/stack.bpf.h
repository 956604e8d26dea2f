/* Takes the current stack, names it by a hash, and announces it to user space once. */
#pragma once

#include "memory_copies.bpf.h"
#include "native.bpf.h"
#include "notebook.bpf.h"
#include "python.bpf.h"

#define SCRATCH_TRIES    8
#define MAX_THREAD_STACK (1ULL << 30)
/* No code object is freed, made anew and entered this soon without a stack being taken. */
#define CODE_LASTS_NS    30000
#define COPIES_PERIOD_NS 100000000

__u64 one_off_stacks;

static __always_inline int scratch_claim(void)
{
	__u32 first = bpf_get_smp_processor_id() * 5;

	for (__u32 i = 0; i < SCRATCH_TRIES; i++) {
		__u32 index = (first + i) % SCRATCHES;
		struct scratch *scratch = bpf_map_lookup_elem(&scratches, &index);

		if (scratch && !__sync_val_compare_and_swap(&scratch->in_use, 0, 1))
			return (int)index;
	}
	return -1;
}

/*
 * A large frame can span pages that were never touched, and one of those fails a whole read. Here
 * it reads as zeros, which is no return address. The last page may end beyond the room.
 */
static __always_inline void copy_by_pages(__u8 *copy, __u64 from, __u64 bytes, const __u64 room)
{
	__u64 first = PAGE_BYTES - from % PAGE_BYTES;

	/* Or clang makes a negative offset of it, which older verifiers refuse. */
	asm volatile("" : "+r"(first));
	bpf_probe_read_user(copy, first, (void *)from);
	for (__u64 at = 0; at < room && first + at < bytes; at += PAGE_BYTES)
		bpf_probe_read_user(copy + first + at, PAGE_BYTES, (void *)(from + first + at));
}

static __always_inline int must_leave_room(const struct stack_event *event)
{
	return event->is_small &&
	       bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) >
	               ROOM_FOR_SMALL(bpf_ringbuf_query(&events, BPF_RB_RING_SIZE));
}

static __always_inline int send_copy(const struct stack_event *event, __u64 bytes, const __u64 room)
{
	const __u64 spare = room > PAGE_BYTES ? PAGE_BYTES : 0;
	struct stack_event *out = bpf_ringbuf_reserve(&events, sizeof(*event) + room + spare, 0);

	if (!out)
		return -1;
	bpf_probe_read_kernel(out, sizeof(*event), event);
	/* Without the barrier, clang drops the bound that the verifier needs. */
	asm volatile("" : "+r"(bytes));
	if (bytes > room)
		bytes = room;
	out->copy_bytes = bytes;
	if (bpf_probe_read_user(out + 1, bytes, (void *)event->regs.sp) && spare)
		copy_by_pages((__u8 *)(out + 1), event->regs.sp, bytes, room);
	bpf_ringbuf_submit(out, 0);
	return 0;
}

/* Sends the rest of the stack as raw bytes. A reservation's size has to be a constant. */
__noinline int send_unfinished(__u32 scratch_index, __u64 stack_top)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);
	__u64 bytes;

	if (!scratch || must_leave_room(&scratch->event))
		return -1;
	bytes = stack_top - scratch->event.regs.sp;
	if (bytes <= MAX_STACK_COPY / 64)
		return send_copy(&scratch->event, bytes, MAX_STACK_COPY / 64);
	if (bytes <= MAX_STACK_COPY / 16)
		return send_copy(&scratch->event, bytes, MAX_STACK_COPY / 16);
	if (bytes <= MAX_STACK_COPY / 4)
		return send_copy(&scratch->event, bytes, MAX_STACK_COPY / 4);
	return send_copy(&scratch->event, bytes, MAX_STACK_COPY);
}

static __always_inline int announce(__u32 scratch_index, struct stack_event *event)
{
	__u8 yes = 1;

	if (bpf_map_lookup_elem(&announced, &event->id))
		return 0;
	if (must_leave_room(event))
		return -1;
	send_cell_copies(scratch_index, event->python_count);
	if (bpf_ringbuf_output(&events, event, sizeof(*event), 0))
		return -1;
	bpf_map_update_elem(&announced, &event->id, &yes, BPF_ANY);
	return 0;
}

/* Autograd's threads have no Python of their own, and work for a thread that waits in backward().
 */
static __always_inline int may_be_autograd(enum family family)
{
	const __u64 pt_autog = 0x676f7475615f7470;
	__u64 name[2] = {};

	bpf_get_current_comm(name, sizeof(name));
	return name[0] == pt_autog || family == FAMILY_TENSOR || family == FAMILY_CUDA;
}

/* Apart from take_stack(), because older kernels allow one chain of calls only 512 bytes of stack.
 */
__noinline int take_python_frames(__u32 scratch_index, __u64 thread)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);
	struct task_struct *task = (void *)bpf_get_current_task();
	struct stack_event *event;
	__u64 key, now_ns;

	if (!scratch)
		return 0;
	event = &scratch->event;
	key = hash_mix(0, (__u64)event->generation << 32 | event->layout);
	now_ns = bpf_ktime_get_ns();
	scratch->walk +=
		key == scratch->layout_key && now_ns < scratch->walked_ns + CODE_LASTS_NS ? 1 : 2;
	scratch->layout_key = key;
	scratch->walked_ns = now_ns;
	event->is_side_thread = BPF_CORE_READ(task, group_leader) != task;
	event->python_status = python_walk(scratch_index, thread);
	event->is_borrowed = !event->python_count && may_be_autograd(event->family);
	if (event->is_borrowed)
		python_walk(scratch_index, BPF_CORE_READ(task, group_leader, thread.fsbase));
	scratch->page_address = 0;
	return 0;
}

static __always_inline __u32 salt_of(const struct probe_process *process, __u64 family)
{
	/* Older verifiers must see the bound on the very register that is the index. */
	asm volatile("" : "+r"(family));
	return family < FAMILIES ? process->settings.salts[family] : 0;
}

/* Returns the stack's id, or 0. */
__noinline __u64 take_stack(const struct unwind_regs *regs, __u64 cookie, __u32 family)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct probe_process *process = process_of(cookie);
	__u64 thread = BPF_CORE_READ(task, thread.fsbase), since_ns = bpf_ktime_get_ns(), id,
	      python_hash;
	struct stack_event *event;
	struct scratch *scratch;
	int index, err;

	/* Probes outlast an exec, and what we know of the process does not. */
	if (!process || !regs || BPF_CORE_READ(task, mm, start_stack) != process->start_stack)
		return 0;
	index = scratch_claim();
	scratch = bpf_map_lookup_elem(&scratches, &index);
	if (!scratch) {
		count_drop(process, DROP_STACKS);
		return 0;
	}
	event = &scratch->event;
	event->slot = COOKIE_SLOT(cookie);
	event->function = COOKIE_FUNCTION(cookie);
	event->family = family & ~FOR_SMALL_BLOCK;
	event->is_small = family != event->family;
	event->generation = process->generation;
	event->layout = process->layout;
	event->copy_bytes = event->native_count = event->python_count = 0;
	event->regs = *regs;
	scratch->python = process->settings.python;
	scratch->page_address = 0;
	scratch->hash = hash_mix(hash_mix(event->function << 8 | family,
	                                  salt_of(process, family & ~FOR_SMALL_BLOCK)),
	                         (__u64)event->generation << 32 | event->layout);

	take_python_frames(index, thread);
	/* An exit may follow a refused allocation at once. */
	if (event->function == ROW_DEATH ||
	    (family == FAMILY_RARE && since_ns >= process->copies_due_ns)) {
		process->copies_due_ns = since_ns + COPIES_PERIOD_NS;
		send_memory_copies(index);
	}

	python_hash = scratch->hash;
	event->native_status = native_walk(index);
	if (event->native_status == UNWIND_MISS) {
		/* glibc puts a thread's descriptor above its stack, except the main thread's. */
		__u64 top =
			thread - event->regs.sp < MAX_THREAD_STACK ? thread : process->start_stack;

		id = event->id = STACK_ID_ONE_OFF | __sync_fetch_and_add(&one_off_stacks, 1);
		send_cell_copies(index, event->python_count);
		err = send_unfinished(index, top);
	} else {
		id = event->id = (scratch->hash & ~STACK_ID_ONE_OFF) | 1;
		err = announce(index, event);
	}
	if (err)
		count_drop(process, DROP_STACKS);
	/* A flood of native stacks has few Python ones, and those still give the line. */
	if (err && event->is_small && event->python_count && !event->is_borrowed) {
		id = event->id = (python_hash & ~STACK_ID_ONE_OFF) | 1;
		event->is_small = event->native_count = 0;
		event->native_status = UNWIND_CUT;
		err = announce(index, event);
	}
	__sync_lock_test_and_set(&scratch->in_use, 0);
	charge(process, cookie, since_ns);
	return err ? 0 : id;
}

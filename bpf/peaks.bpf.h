/* Reads a process's resident memory whenever an allocator asks the kernel for more, or gives some
 * back. */
#pragma once

#include "heap.bpf.h"

#define MM_ANONPAGES 1
#define MM_SWAPENTS  2
#define PROT_WRITE   2
#define PROT_EXEC    4
/* No request that can succeed is larger. */
#define MOST_REQUEST_BYTES (1LL << 47)

static __always_inline __s64 anonymous_bytes(void)
{
	struct mm_struct *mm = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
	struct mm_struct___old *old = (void *)mm;

	if (bpf_core_field_exists(old->rss_stat.count))
		return (__s64)PAGE_BYTES *
		       (BPF_CORE_READ(old, rss_stat.count[MM_ANONPAGES].counter) +
		        BPF_CORE_READ(old, rss_stat.count[MM_SWAPENTS].counter));
	if (bpf_core_field_exists(mm->rss_stat[0].count))
		return (__s64)PAGE_BYTES * (BPF_CORE_READ(mm, rss_stat[MM_ANONPAGES].count) +
		                            BPF_CORE_READ(mm, rss_stat[MM_SWAPENTS].count));
	return 0;
}

static __always_inline int is_for_data(__u64 protection)
{
	return (protection & (PROT_WRITE | PROT_EXEC)) == PROT_WRITE;
}

/* Negative for what is given back. */
static __always_inline __s64 bytes_asked_for(__u32 action, const struct hit *hit)
{
	switch (action) {
	case CALL_ASK_TO_MAP:
		return is_for_data(hit->third) && (hit->fourth & (MAP_ANONYMOUS | MAP_SHARED |
		                                                  MAP_STACK)) == MAP_ANONYMOUS
		               ? (__s64)hit->second
		               : 0;
	case CALL_ASK_TO_REMAP:
		return (__s64)(hit->third - hit->second);
	case CALL_ASK_TO_WRITE:
		/* glibc extends a thread's heap a little at a time, and a thread's stack all at
		 * once. */
		return is_for_data(hit->third) && (__s64)hit->second < step_bytes_at(0)
		               ? (__s64)hit->second
		               : 0;
	case CALL_MOVE_BREAK:
		return (__s64)hit->first;
	case CALL_GIVE_BACK:
		return -(__s64)hit->second;
	default:
		return 0;
	}
}

__noinline int on_level(__u64 cookie, const struct hit *hit)
{
	struct probe_process *process = process_of(cookie);
	__u32 action = SPEC(cookie)->action;
	__s64 level_bytes = anonymous_bytes(), bytes, step_bytes;
	struct water_mark *mark;
	__u64 stack_id = 0;

	if (!process || !hit || level_bytes <= 0)
		return 0;
	mark = &process->marks[HOST_MARK];
	mark_note_level(mark, level_bytes);
	bytes = bytes_asked_for(action, hit);
	if (bytes < 0) {
		mark_give_back(mark, -bytes);
		if (-bytes == (__s64)process->fate.request_bytes)
			process->fate.request_bytes = 0;
	}
	if (bytes <= 0 || bytes > MOST_REQUEST_BYTES)
		return 0;
	step_bytes = mark_ask(mark, bytes);
	if (step_bytes) {
		stack_id = stack_at_entry(hit, cookie,
		                          action <= CALL_ASK_TO_REMAP ? FAMILY_MAPPING_PEAK
		                                                      : FAMILY_HEAP_PEAK);
		add_step(process, HOST_MARK, stack_id, level_bytes + bytes, step_bytes);
	}
	if (bytes >= step_bytes_at(level_bytes)) {
		process->fate.request_bytes = bytes;
		process->fate.request_stack_id = stack_id;
		process->fate.request_level_bytes = level_bytes;
		process->fate.request_ns = bpf_ktime_get_ns();
	}
	return 0;
}

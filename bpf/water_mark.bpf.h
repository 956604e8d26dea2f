/* Keeps each resource's high-water mark, and the stacks that move it. */
#pragma once

#include "maps.bpf.h"

/* A mark sinks to the highest level of the last period, so that later rises get stacks too. */
#define MARK_PERIOD_NS 10000000000ULL

static __always_inline void mark_note_level(struct water_mark *mark, __s64 level_bytes)
{
	__u64 now_ns = bpf_ktime_get_ns(), age_ns = now_ns - mark->period_ns;

	mark->level_bytes = level_bytes;
	if (level_bytes + step_bytes_at(level_bytes) >= mark->promised_bytes &&
	    mark->promised_bytes > mark->stepped_bytes)
		mark->stepped_bytes = mark->promised_bytes;
	if (age_ns > MARK_PERIOD_NS) {
		if (age_ns > 2 * MARK_PERIOD_NS || level_bytes > mark->highs[0].bytes)
			mark->stepped_bytes = level_bytes;
		else if (mark->stepped_bytes > mark->highs[0].bytes)
			mark->stepped_bytes = mark->highs[0].bytes;
		mark->highs[1] = mark->highs[0];
		mark->period_ns = now_ns;
		mark->promised_bytes = 0;
	} else if (level_bytes <= mark->highs[0].bytes) {
		return;
	}
	mark->highs[0] = (struct high_water){level_bytes, now_ns};
}

/* For a request at the level that was just noted. Returns the step that it completes, or 0. */
static __always_inline __s64 mark_ask(struct water_mark *mark, __s64 bytes)
{
	__s64 step_bytes = step_bytes_at(mark->level_bytes), top_bytes = mark->level_bytes + bytes,
	      rise_bytes = top_bytes - mark->stepped_bytes;

	if (bytes < step_bytes)
		mark->small_bytes += bytes;
	if (rise_bytes < step_bytes)
		return 0;
	/* Address space may never be touched, so a large request moves the mark only later. */
	if (bytes >= step_bytes) {
		mark->promised_bytes = top_bytes;
		return bytes;
	}
	rise_bytes = rise_bytes < mark->small_bytes ? rise_bytes : mark->small_bytes;
	mark->stepped_bytes = top_bytes;
	mark->small_bytes = 0;
	return 2 * rise_bytes >= step_bytes ? rise_bytes : 0;
}

static __always_inline void mark_give_back(struct water_mark *mark, __s64 bytes)
{
	mark->small_bytes = mark->small_bytes > bytes ? mark->small_bytes - bytes : 0;
}

static __always_inline void add_step(struct probe_process *process, __u32 mark, __u64 stack_id,
                                     __s64 top_bytes, __s64 bytes)
{
	__u64 number = __sync_fetch_and_add(&process->step_count, 1);
	volatile struct mark_step *step = &process->steps[number % KEPT_STEPS];

	step->stack_id = stack_id;
	step->top_bytes = top_bytes;
	step->bytes = bytes;
	step->mark = mark;
	step->ns = bpf_ktime_get_ns();
	step->number = number + 1;
	if (number % (KEPT_STEPS / 4) == 0)
		wake_user_space(process);
}

/* A GPU's level is the sum of the blocks that were seen to come and go. */
__noinline int move_gpu_level(__u64 cookie, __u32 account, __s64 bytes, __u64 stack_id)
{
	struct probe_process *process = process_of(cookie);
	__u64 index = account - ACCOUNT_CUDA;
	struct water_mark *mark;
	__s64 step_bytes;

	if (!process || index >= GPU_SLOTS)
		return 0;
	mark = &process->marks[1 + index];
	mark_note_level(mark, mark->level_bytes);
	if (bytes < 0)
		mark_give_back(mark, -bytes);
	else if ((step_bytes = mark_ask(mark, bytes)))
		add_step(process, 1 + index, stack_id, mark->level_bytes + bytes, step_bytes);
	mark_note_level(mark, mark->level_bytes + bytes);
	return 0;
}

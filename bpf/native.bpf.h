/* Unwinds native frames with the rules that user space has supplied so far. */
#pragma once

#include "maps.bpf.h"

/* One read of a whole page costs less than the several words that are needed from it. */
static __noinline int read_stack_word(void *stack, __u64 address, __u64 *word)
{
	struct scratch *scratch = stack;
	__u64 page = address & ~(PAGE_BYTES - 1);

	if (page < scratch->page_address || address % 8)
		return bpf_probe_read_user(word, sizeof(*word), (void *)address) != 0;
	if (page > scratch->page_address) {
		scratch->page_address = page;
		if (bpf_probe_read_user(scratch->page, PAGE_BYTES, (void *)page))
			return 1;
	}
	*word = scratch->page[(address % PAGE_BYTES) / 8];
	return 0;
}

/*
 * The steps of this and the other loops are global functions. The verifier checks those once, and
 * not once per iteration, and they need no bpf_loop(), which 5.15 lacks.
 */
__noinline int native_step(__u32 scratch_index)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);
	struct stack_event *event;
	struct unwind_rule *rule;
	struct rule_key key;

	if (!scratch)
		return UNWIND_CUT;
	event = &scratch->event;
	key = (struct rule_key){event->regs.pc, event->generation, event->layout};
	rule = bpf_map_lookup_elem(&rules, &key);
	if (!rule)
		return UNWIND_MISS;
	event->native[event->native_count++ % MAX_NATIVE_FRAMES] = key.pc;
	scratch->hash = hash_mix(scratch->hash, key.pc);
	return unwind_apply(rule, &event->regs, read_stack_word, scratch);
}

__noinline int native_walk(__u32 scratch_index)
{
	for (int i = 0; i < MAX_NATIVE_FRAMES; i++) {
		int status = native_step(scratch_index);

		if (status != UNWIND_MORE)
			return status;
	}
	return UNWIND_CUT;
}

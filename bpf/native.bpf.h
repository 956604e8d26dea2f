/* Unwinds native frames with the rules that user space has supplied so far. */
#pragma once

#include "maps.bpf.h"

#define QUICK_STEPS 16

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

static __always_inline int quick_word(struct scratch *scratch, __u64 address, __u64 *word)
{
	if ((address & ~(PAGE_BYTES - 8)) != scratch->page_address)
		return read_stack_word(scratch, address, word);
	*word = scratch->page[(address % PAGE_BYTES) / 8];
	return 0;
}

/* As unwind_apply() would with the rule that it stands for. */
static __always_inline int take_shortcut(struct scratch *scratch, const struct shortcut *shortcut)
{
	struct unwind_regs *regs = &scratch->event.regs;
	__u64 cfa = (shortcut->cfa_is_from_bp ? regs->bp : regs->sp) + shortcut->cfa_offset;

	if (cfa <= regs->sp ||
	    (shortcut->bx_words && quick_word(scratch, cfa - 8 * shortcut->bx_words, &regs->bx)) ||
	    (shortcut->bp_words && quick_word(scratch, cfa - 8 * shortcut->bp_words, &regs->bp)) ||
	    quick_word(scratch, cfa - 8, &regs->pc) || !regs->pc)
		return UNWIND_CUT;
	regs->pc--;
	regs->sp = cfa;
	return UNWIND_MORE;
}

/* Returns -1 unless the register keeps its value, or is saved just below the CFA. */
static __always_inline int words_below_cfa(const struct unwind_value *how)
{
	__u32 below = -how->offset;

	if (how->base == UNWIND_SAME)
		return 0;
	return how->base == UNWIND_CFA && how->load && below && !(below & ~0x7f8) ? (int)(below / 8)
	                                                                          : -1;
}

static __always_inline void note_shortcut(struct shortcut *shortcut, __u64 key,
                                          const struct unwind_rule *rule)
{
	int bp_words = words_below_cfa(&rule->bp), bx_words = words_below_cfa(&rule->bx);

	if (rule->status != UNWIND_MORE || rule->signal_frame || rule->cfa.load ||
	    rule->cfa.offset < 0 || (rule->cfa.base != UNWIND_SP && rule->cfa.base != UNWIND_BP) ||
	    words_below_cfa(&rule->ra) != 1 || bp_words < 0 || bx_words < 0)
		return;
	*shortcut = (struct shortcut){key, rule->cfa.offset, rule->cfa.base == UNWIND_BP, bp_words,
	                              bx_words};
}

static __always_inline struct shortcut *shortcut_for(struct scratch *scratch, __u64 pc)
{
	return &scratch->shortcuts[(pc * 0x9e3779b97f4a7c15ULL >> 40) % SHORTCUTS];
}

static __always_inline void add_native_frame(struct scratch *scratch, __u64 pc)
{
	scratch->event.native[scratch->event.native_count++ % MAX_NATIVE_FRAMES] = pc;
	scratch->hash = hash_mix(scratch->hash, pc);
}

/* Returns whether it has got past a return probe's trampoline. */
__noinline int native_detour(__u32 scratch_index)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);
	struct task_struct *task = (void *)bpf_get_current_task();
	struct return_instance *instance = BPF_CORE_READ(task, utask, return_instances);
	struct detours *detours;

	if (!scratch)
		return 0;
	detours = &scratch->event.detours;
	detours->trampoline = 0;
	if (!instance)
		return 0;
	detours->trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
	for (int i = 0; i < MAX_DETOURS; i++) {
		detours->of[i].slot = BPF_CORE_READ(instance, stack);
		detours->of[i].address = BPF_CORE_READ(instance, orig_ret_vaddr);
		instance = BPF_CORE_READ(instance, next);
	}
	return unwind_detour(detours, &scratch->event.regs);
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
	add_native_frame(scratch, key.pc);
	note_shortcut(shortcut_for(scratch, key.pc), key.pc ^ scratch->layout_key, rule);
	return unwind_apply(rule, &event->regs, read_stack_word, scratch);
}

/* Takes a few shortcuts, which spares calls. Returns UNWIND_MISS where there is none. */
__noinline int native_quick_steps(__u32 scratch_index)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);

	if (!scratch)
		return UNWIND_CUT;
	for (int i = 0; i < QUICK_STEPS; i++) {
		__u64 pc = scratch->event.regs.pc;
		const struct shortcut *shortcut = shortcut_for(scratch, pc);

		if (scratch->event.native_count >= MAX_NATIVE_FRAMES)
			return UNWIND_CUT;
		if (shortcut->key != (pc ^ scratch->layout_key))
			return UNWIND_MISS;
		add_native_frame(scratch, pc);
		if (take_shortcut(scratch, shortcut) != UNWIND_MORE)
			return UNWIND_CUT;
	}
	return UNWIND_MORE;
}

__noinline int native_walk(__u32 scratch_index)
{
	for (int i = 0; i < MAX_NATIVE_FRAMES; i++) {
		int status = native_quick_steps(scratch_index);

		if (status == UNWIND_MISS)
			status = native_step(scratch_index);
		if (status == UNWIND_MISS && native_detour(scratch_index))
			continue;
		if (status != UNWIND_MORE)
			return status;
	}
	return UNWIND_CUT;
}

/* One step of native unwinding, shared by the kernel and by user space, which finishes for it. */
#pragma once

enum unwind_base {
	UNWIND_SAME, /* the register keeps its value */
	UNWIND_CFA,
	UNWIND_SP,
	UNWIND_BP,
	UNWIND_BX,
};

enum unwind_status {
	UNWIND_MORE,
	UNWIND_OUTERMOST,
	UNWIND_CUT,  /* no usable rule, an unreadable stack, or too many frames */
	UNWIND_MISS, /* the kernel has not been told the rule yet */
};

/* base + offset, or the word stored there. */
struct unwind_value {
	__s32 offset;
	__u8 base;
	__u8 load;
};

struct unwind_rule {
	struct unwind_value cfa, ra, bp, bx;
	__u8 status;
	__u8 signal_frame;
};

struct unwind_regs {
	__u64 pc; /* inside the call instruction, so one less than the return address */
	__u64 sp, bp, bx;
};

#define MAX_DETOURS 4

/*
 * A return probe replaces a return address with the kernel's trampoline. The kernel does so
 * wherever it has a breakpoint, also if only another process's probe asked for it.
 */
struct detours {
	__u64 trampoline;
	struct {
		__u64 slot, address; /* where the return address was, and what it was */
	} of[MAX_DETOURS];
};

#define UNWIND_INLINE static inline __attribute__((always_inline))

typedef int (*unwind_read_fn)(void *stack, __u64 address, __u64 *word);

UNWIND_INLINE int unwind_evaluate(const struct unwind_value *how, const struct unwind_regs *regs,
                                  __u64 cfa, unwind_read_fn read, void *stack, __u64 *value)
{
	switch (how->base) {
	case UNWIND_SAME:
		return 0;
	case UNWIND_CFA:
		*value = cfa;
		break;
	case UNWIND_SP:
		*value = regs->sp;
		break;
	case UNWIND_BP:
		*value = regs->bp;
		break;
	default:
		*value = regs->bx;
	}
	*value += how->offset;
	return how->load ? read(stack, *value, value) : 0;
}

/* Moves regs to the caller's frame. */
UNWIND_INLINE enum unwind_status unwind_apply(const struct unwind_rule *rule,
                                              struct unwind_regs *regs, unwind_read_fn read,
                                              void *stack)
{
	__u64 cfa = 0, ra = 0, bp = regs->bp, bx = regs->bx;

	if (rule->status != UNWIND_MORE)
		return rule->status;
	if (unwind_evaluate(&rule->cfa, regs, 0, read, stack, &cfa) ||
	    unwind_evaluate(&rule->bx, regs, cfa, read, stack, &bx) ||
	    unwind_evaluate(&rule->bp, regs, cfa, read, stack, &bp) ||
	    unwind_evaluate(&rule->ra, regs, cfa, read, stack, &ra))
		return UNWIND_CUT;
	if (!ra || (cfa <= regs->sp && !rule->signal_frame))
		return UNWIND_CUT;
	/* A signal interrupts at an instruction, and not after a call. */
	regs->pc = ra - !rule->signal_frame;
	regs->sp = cfa;
	regs->bp = bp;
	regs->bx = bx;
	return UNWIND_MORE;
}

/* Returns whether the pc was the trampoline's, and is now the caller's. */
UNWIND_INLINE int unwind_detour(const struct detours *detours, struct unwind_regs *regs)
{
	for (int i = 0; i < MAX_DETOURS; i++) {
		if (regs->pc + 1 == detours->trampoline && regs->sp == detours->of[i].slot + 8) {
			regs->pc = detours->of[i].address - 1;
			return 1;
		}
	}
	return 0;
}

/* Knows the combinations of kernel and target in which a return probe would crash the target. */
#pragma once

#include "base/base.h"

/* How this kernel's return trampoline gets back into the kernel. */
enum trampoline {
	TRAMPOLINE_BREAKPOINT,       /* before 6.11, which also knows nothing of shadow stacks */
	TRAMPOLINE_FILTERED_SYSCALL, /* a system call that seccomp filters see, and reject */
	TRAMPOLINE_SYSCALL,
};

/* Whether MEMTRACE_ASSUME lists this shortcoming of older kernels, so that tests can force it. */
bool uretprobe_quirks__is_assumed(const char *name);
/* Tries it in child processes: distributions backport the fix, so a version would not tell. */
enum trampoline uretprobe_quirks__test_kernel(void);

/* Given /proc/PID/status, returns why return probes must stay off, with the remedy, or NULL. */
const char *uretprobe_quirks__of_target(enum trampoline trampoline, const char *status);

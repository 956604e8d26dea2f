/* Yama, the security module that decides who may read the memory of the same user's processes. */
#pragma once

/* The values of kernel.yama.ptrace_scope. */
enum yama_scope {
	YAMA_ANY, /* also without Yama */
	YAMA_DESCENDANTS,
	YAMA_ADMIN_ONLY,
	YAMA_NOBODY,
};

enum yama_scope yama__scope(void);
/* How to get at a process whose /proc files can be read, but not its memory. */
const char *yama__remedy(void);

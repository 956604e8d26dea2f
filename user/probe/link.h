/* Attaches a program to one place in one process, by the best means that the kernel has. */
#pragma once

#include <bpf/libbpf.h>

#include "probe/sites.h"

/* Oldest first. */
enum link_kind {
	LINK_PERF,
	LINK_MULTI,
	LINK_SESSION, /* a multi link whose entry probe can decline the return probe */
	LINK_KINDS,
};

extern const char *const link_kind_names[LINK_KINDS];

/* Unused descriptors are -1. Links are never pinned, so they end with memtrace, however it ends. */
struct link {
	int fds[2];
};

/* The best kind that works here, but none newer than the given one. */
enum link_kind link__best_kind(enum link_kind newest);
/* Must be called before the program is loaded. */
void link__prepare(struct bpf_program *program, enum link_kind kind);

int link__open(struct link *link, enum link_kind kind, const struct bpf_program *program, pid_t pid,
               const struct site *site, uint64_t cookie, bool with_return);

/* Returns at once: the kernel removes the breakpoint first, and then waits for some 100 ms. */
void link__close(const struct link *link);
/* Waits until all links have finished closing. */
void link__wait_closed(void);
bool link__is_any_closing(void);

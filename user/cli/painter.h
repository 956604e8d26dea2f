/*
 * A process that draws on the terminal for this one. A terminal that blocks then holds up only the
 * painter, and it can tidy up however this process ends.
 */
#pragma once

#include <sys/types.h>

#include "base/base.h"

struct painter {
	pid_t pid; /* 0 if there is none */
	int fd;    /* a socket to it */
};

/* It must return once its socket is at the end. */
typedef void painter_fn(int fd, const void *context);

/* It forks, so no other thread may exist. */
struct painter painter__start(const char *name, painter_fn *paint, const void *context);
/* Waits at most that long, and then kills it. Returns whether it has ended by itself. */
bool painter__stop(struct painter *painter, double most_s);

/* Whether fd is a terminal that can move its cursor, with this process in its foreground. */
bool painter__has_terminal(int fd);

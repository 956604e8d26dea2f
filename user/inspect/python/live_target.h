/* Puts a running process behind a struct python_target. */
#pragma once

#include "inspect/maps.h"
#include "inspect/python/target.h"

struct live_target {
	struct python_target target; /* the caller fills in what comes from the symbols */
	const struct process *process;
	struct maps *maps; /* NULL between walks */
	GArray *mounts;
};

/* It must not move afterwards. */
void live_target__init(struct live_target *live, const struct process *process);
/* Reads what a walk needs. */
void live_target__open(struct live_target *live);
void live_target__close(struct live_target *live);

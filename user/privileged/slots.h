/* The kernel's slot for each traced process, and who owns it. All probers share them. */
#pragma once

#include "inspect/process.h"
#include "probe/functions.h"

struct slots;

struct slot_owner {
	_Atomic uint32_t generation; /* 0 if the slot is free */
	uint32_t job;
	pid_t pid, prober;
	function_set linked;
};

/* Returns NULL with errno set. The mapping is inherited by forks. */
struct slots *slots__map(int map_fd, uint32_t count);
void slots__unmap(struct slots *slots);

/* Unique among all the processes that share the slots. */
uint32_t slots__new_generation(struct slots *slots);
/* Returns -1 unless more than kept_free are free. */
int slots__claim(struct slots *slots, const struct process *process, uint32_t job, int kept_free);
void slots__release(struct slots *slots, int slot);

int slots__count(const struct slots *slots);
int slots__count_free(const struct slots *slots);
volatile struct probe_process *slots__at(const struct slots *slots, int slot);
struct slot_owner *slots__owner(const struct slots *slots, int slot);
/* Returns -1 if that process has none. */
int slots__find(const struct slots *slots, uint32_t generation);
/* The functions that are linked in more than one process. */
function_set slots__shared_functions(const struct slots *slots);

#include "privileged/slots.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* It lies in shared memory itself. */
struct slots {
	struct probe_process *kernel;
	int count;
	atomic_uint generations, next;
	struct slot_owner owners[];
};

static size_t own_bytes(size_t count)
{
	return sizeof(struct slots) + count * sizeof(struct slot_owner);
}

struct slots *slots__map(int map_fd, uint32_t count)
{
	struct slots *slots = mmap(NULL, own_bytes(count), PROT_READ | PROT_WRITE,
	                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (slots == MAP_FAILED)
		return NULL;
	slots->count = (int)count;
	slots->kernel = mmap(NULL, count * sizeof(struct probe_process), PROT_READ | PROT_WRITE,
	                     MAP_SHARED, map_fd, 0);
	if (slots->kernel != MAP_FAILED)
		return slots;
	munmap(slots, own_bytes(count));
	return NULL;
}

void slots__unmap(struct slots *slots)
{
	if (!slots)
		return;
	munmap(slots->kernel, slots->count * sizeof(struct probe_process));
	munmap(slots, own_bytes(slots->count));
}

uint32_t slots__new_generation(struct slots *slots)
{
	return ++slots->generations;
}

int slots__claim(struct slots *slots, const struct process *process, uint32_t job, int kept_free)
{
	if (slots__count_free(slots) <= kept_free)
		return -1;
	/* In turn, so that a slot rests while the links of its last process are still closing. */
	for (int tries = 0; tries < slots->count; tries++) {
		int slot = (int)(slots->next++ % slots->count);
		struct slot_owner *owner = &slots->owners[slot];

		if (!atomic_compare_exchange_strong(&owner->generation, &(uint32_t){0},
		                                    process->generation))
			continue;
		owner->job = job;
		owner->pid = process->pid;
		owner->prober = getpid();
		slots->kernel[slot] = (struct probe_process){.generation = process->generation,
		                                             .start_stack = process->start_stack};
		for (size_t i = 0; i < MAX_GPUS; i++)
			slots->kernel[slot].gauges[i].is_fresh = true;
		return slot;
	}
	return -1;
}

void slots__release(struct slots *slots, int slot)
{
	struct slot_owner *owner = &slots->owners[slot];

	slots->kernel[slot].generation = 0;
	owner->job = owner->pid = owner->prober = 0;
	owner->linked = 0;
	owner->generation = 0;
}

int slots__count(const struct slots *slots)
{
	return slots->count;
}

int slots__count_free(const struct slots *slots)
{
	int count = 0;

	for (int i = 0; i < slots->count; i++)
		count += !slots->owners[i].generation;
	return count;
}

volatile struct probe_process *slots__at(const struct slots *slots, int slot)
{
	return &slots->kernel[slot];
}

struct slot_owner *slots__owner(const struct slots *slots, int slot)
{
	return (struct slot_owner *)&slots->owners[slot];
}

int slots__find(const struct slots *slots, uint32_t generation)
{
	for (int i = 0; generation && i < slots->count; i++)
		if (slots->owners[i].generation == generation)
			return i;
	return -1;
}

function_set slots__shared_functions(const struct slots *slots)
{
	function_set once = 0, twice = 0;

	for (int i = 0; i < slots->count; i++) {
		twice |= once & slots->owners[i].linked;
		once |= slots->owners[i].linked;
	}
	return twice;
}

/* The loaded BPF programs and their maps, which all traced processes share. */
#pragma once

#include "base/error.h"
#include "probe/link.h"
#include "probe/uretprobe_quirks.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define REMEDY_BTF                                                                                 \
	"Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of current "                    \
	"distributions are. In a container, mount /sys."

struct kernel;

struct kernel_opts {
	enum link_kind newest_link;
	uint32_t max_blocks, max_processes;
	bool is_exact;
	void (*on_stack)(void *context, const struct stack_event *event);
	void (*on_memory_copy)(void *context, const struct memory_copy *copy);
	void *context;
};

struct block_entry {
	struct block_key key;
	struct block block;
};

struct touch_entry {
	struct block_key key;
	struct touch touch;
};

struct member_entry {
	struct block_key key;
	struct member member;
};

struct total_entry {
	struct total_key key;
	struct total total;
};

int kernel__load(const struct kernel_opts *opts, struct kernel **out, struct error *error);
void kernel__free(struct kernel *kernel);

enum link_kind kernel__link_kind(const struct kernel *kernel);
enum trampoline kernel__trampoline(const struct kernel *kernel);

/* Readable when there are stacks to take, or hits to charge. */
int kernel__events_fd(const struct kernel *kernel);
/* Takes the events that wait, but stops at the deadline. Returns whether it took them all. */
bool kernel__consume(struct kernel *kernel, double deadline_s);
/* A teach_fn. */
void kernel__teach(void *kernel, const struct rule_key *key, const struct unwind_rule *rule);

/* Returns a free slot, or -1. */
int kernel__claim_slot(struct kernel *kernel, uint32_t generation);
int kernel__free_slots(const struct kernel *kernel);
volatile struct probe_process *kernel__slot(const struct kernel *kernel, int slot);
/* How many processes have each function linked. Those who link it keep the count. */
int *kernel__linked_processes(struct kernel *kernel);
/* Without sites, it is the page faults that are linked. */
int kernel__link(const struct kernel *kernel, struct link *link, const struct process *process,
                 int slot, const GArray *sites);
/* From now on the kernel notes the children of this process. slot may be MAX_PROCESSES. */
void kernel__enrol(const struct kernel *kernel, const struct process *process, uint32_t job,
                   int slot);

/* Returns whether the process is part of a job. */
bool kernel__find_member(const struct kernel *kernel, pid_t pid, struct member *member);

/* One process's entries, as the struct ..._entry of that table. Members have generation 0. */
GArray *kernel__read_table(const struct kernel *kernel, enum table table, uint32_t generation);
size_t kernel__count_entries(const struct kernel *kernel, enum table table);
/* While this is on, each table is read from the kernel only once, for all processes. */
void kernel__hold_tables(struct kernel *kernel, bool is_on);
/* Returns whether there was such an entry. */
bool kernel__delete(const struct kernel *kernel, enum table table, const void *key);

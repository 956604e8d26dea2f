/* The maps and load-time settings of the BPF programs. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "probe_abi.h"

const volatile struct call_spec call_specs[MAX_FUNCTIONS];
/* With uprobe sessions, an entry probe can decline its return probe. */
const volatile __u8 use_sessions;

#define MAP(name, map_type, key_type, value_type, entries, flags)                                  \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
		__uint(map_flags, flags);                                                          \
	} name SEC(".maps")

/* The outermost allocating call that a thread is in. */
struct call {
	__u64 sp;
	__u64 bytes;
	__u64 result_address;
	struct block_key old_key; /* what a failed realloc or mremap gets back */
	struct block old;
	__u16 old_is_mapping;
	__u16 replaces; /* MAP_FIXED or MREMAP_FIXED */
	__u32 function;
	__u32 epoch;
	__u32 generation;
};

/* Room to take one stack. Uprobe programs can be preempted, so per-CPU room would not do. */
struct scratch {
	__u64 in_use;
	__u64 hash;
	__u64 python_frame;
	__u64 page_address;
	struct python_offsets python;
	struct stack_event event;
	__u64 page[PAGE_BYTES / 8];
	__u8 object[512];
};

#define SCRATCHES 256

MAP(processes, BPF_MAP_TYPE_ARRAY, __u32, struct probe_process, MAX_PROCESSES, BPF_F_MMAPABLE);
MAP(calls, BPF_MAP_TYPE_LRU_HASH, __u32, struct call, 16384, 0);
MAP(blocks, BPF_MAP_TYPE_HASH, struct block_key, struct block, 1, BPF_F_NO_PREALLOC);
MAP(mappings, BPF_MAP_TYPE_HASH, struct block_key, struct block, 65536, BPF_F_NO_PREALLOC);
MAP(totals, BPF_MAP_TYPE_HASH, struct total_key, struct total, 131072, BPF_F_NO_PREALLOC);
MAP(rules, BPF_MAP_TYPE_LRU_HASH, struct rule_key, struct unwind_rule, 32768, 0);
MAP(announced, BPF_MAP_TYPE_LRU_HASH, __u64, __u8, 32768, 0);
MAP(scratches, BPF_MAP_TYPE_ARRAY, __u32, struct scratch, SCRATCHES, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 16 << 20);
} events SEC(".maps");

static __always_inline void count_drop(struct probe_process *process, enum drop what)
{
	__sync_fetch_and_add(&process->dropped[what], 1);
}

/* Returns 0 if the word cannot be read. */
static __always_inline __u64 read_user_word(__u64 address)
{
	__u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* The maps and load-time settings of the BPF programs. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "probe_abi.h"

const volatile struct call_spec call_specs[MAX_FUNCTIONS];
/* With uprobe sessions, an entry probe can decline its return probe. */
const volatile __u8 use_sessions;
/* Acts as on kernels whose OOM tracepoint gives only a pid. */
const volatile __u8 ignores_victim;

#define MAP(name, map_type, key_type, value_type, entries, flags)                                  \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
		__uint(map_flags, flags);                                                          \
	} name SEC(".maps")

#define TABLE(name, map_type, entries, flags)                                                      \
	MAP(name, map_type, name##_key_type, name##_value_type, entries, flags)

/* The outermost allocating call that a thread is in. */
struct call {
	__u64 sp; /* 0 once it has returned */
	__u64 bytes;
	__u64 result_address;
	__u64 detail; /* where a pitch is returned; a handle; whether mmap asks for memory */
	struct block_key old_key; /* what a failed realloc, mremap or free gets back */
	struct block old;
	__u8 old_table;
	__u8 replaces; /* MAP_FIXED or MREMAP_FIXED */
	__u8 flags;
	__u8 gpu;
	__u16 account;
	__u16 function;
	__u32 epoch;
	__u32 generation;
};

/* The device that a thread has chosen, and with which call. */
struct gpu_choice {
	__u32 epoch;
	__u16 function, gpu;
};

/* The usual kind of unwind rule, in a form that takes no search and few branches. */
struct shortcut {
	__u64 key;
	__u32 cfa_offset;
	__u8 cfa_is_from_bp;
	__u8 bp_words, bx_words; /* below the CFA; 0: the register keeps its value */
};

/* A code object that a recent stack had. */
struct known_code {
	__u64 address;
	__u32 walk;
	__u16 check;
};

#define SHORTCUTS   1024
#define KNOWN_CODES 128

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
	/* One stack is much like the last. */
	__u64 layout_key, walked_ns;
	__u32 walk;
	struct shortcut shortcuts[SHORTCUTS];
	struct known_code codes[KNOWN_CODES];
};

#define SCRATCHES 128
/* The governor is woken this often, so that it need not poll to stop a hot probe in time. */
#define HITS_PER_WAKE_UP 2048

MAP(processes, BPF_MAP_TYPE_ARRAY, __u32, struct probe_process, MAX_PROCESSES, BPF_F_MMAPABLE);
MAP(calls, BPF_MAP_TYPE_LRU_HASH, __u32, struct call, 16384, 0);
TABLE(blocks, BPF_MAP_TYPE_HASH, 1, BPF_F_NO_PREALLOC);
TABLE(mappings, BPF_MAP_TYPE_HASH, 65536, BPF_F_NO_PREALLOC);
TABLE(cuda_blocks, BPF_MAP_TYPE_HASH, 131072, BPF_F_NO_PREALLOC);
/* Before 6.1, only uprobes may use tables that are not allocated in advance. */
TABLE(touches, BPF_MAP_TYPE_LRU_HASH, 32768, 0);
TABLE(spawned, BPF_MAP_TYPE_LRU_HASH, 8192, 0);
TABLE(members, BPF_MAP_TYPE_HASH, 8192, 0);
MAP(thread_gpus, BPF_MAP_TYPE_LRU_HASH, __u64, struct gpu_choice, 4096, 0);
TABLE(totals, BPF_MAP_TYPE_HASH, MAX_TOTALS, BPF_F_NO_PREALLOC);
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

static __always_inline int has_room(const struct probe_process *process)
{
	return !process->most_entries || process->entries < process->most_entries;
}

/* Returns 0 if the word cannot be read. */
static __always_inline __u64 read_user_word(__u64 address)
{
	__u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline struct probe_process *process_of(__u64 cookie)
{
	__u32 slot = COOKIE_SLOT(cookie);
	struct probe_process *process = bpf_map_lookup_elem(&processes, &slot);

	return process && process->generation ? process : 0;
}

static __always_inline int is_wanted(const struct probe_process *process, __u32 account)
{
	/* Without the barrier, clang drops the bound that the verifier needs. */
	asm volatile("" : "+r"(account));
	return process->settings.wanted[account % ACCOUNT_ROOM];
}

static __always_inline void charge(struct probe_process *process, __u64 cookie, __u64 since_ns)
{
	__sync_fetch_and_add(&process->usage[COOKIE_FUNCTION(cookie)].busy_ns,
	                     bpf_ktime_get_ns() - since_ns);
}

static __always_inline void wake_user_space(const struct probe_process *process)
{
	struct wake_up event = {process->generation};

	bpf_ringbuf_output(&events, &event, sizeof(event), 0);
}

static __always_inline void count_hit(struct probe_process *process, __u64 cookie)
{
	if (__sync_add_and_fetch(&process->usage[COOKIE_FUNCTION(cookie)].entries, 1) %
	            HITS_PER_WAKE_UP ==
	    0)
		wake_user_space(process);
}

/* The maps and events through which the BPF programs and user space talk. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

#include "glibc_chunk.h"
#include "size_class.h"
#include "unwind_rule.h"

#define PAGE_BYTES        4096ULL
#define MAX_PROCESSES     256
#define MAX_FUNCTIONS     64
#define MAX_NATIVE_FRAMES 256
#define MAX_PYTHON_FRAMES 128
#define MAX_STACK_COPY    (128 * 1024)

/*
 * Each probe's cookie names its process and function, so the programs need no pid and work in any
 * pid namespace. The low half of the probe's address tells an entry from a return.
 */
#define COOKIE(slot, function, address)                                                            \
	((__u64)(function) << 48 | (__u64)(slot) << 32 | (__u32)(address))
#define COOKIE_FUNCTION(cookie) ((__u32)((cookie) >> 48) % MAX_FUNCTIONS)
#define COOKIE_SLOT(cookie)     ((__u32)((cookie) >> 32) & 0xffff)

enum call_action {
	CALL_ALLOCATE,
	CALL_REALLOCATE,
	CALL_FREE,
	CALL_MAP,
	CALL_REMAP,
	CALL_UNMAP,
	CALL_LOAD_LIBRARY,
};

/* What a function does. Arguments count from 1; 0 means that there is none. */
struct call_spec {
	__u8 action;
	__u8 size_arg;
	__u8 count_arg;   /* multiplies the size */
	__u8 address_arg; /* the block that is released */
	__u8 result_arg;  /* receives the address, while the function returns 0 for success */
	__u8 whole_pages;
};

static inline __attribute__((always_inline)) int
call_needs_return(const volatile struct call_spec *spec)
{
	return spec->size_arg && spec->action != CALL_UNMAP;
}

enum drop {
	DROP_BLOCKS, /* a table of blocks, mappings, totals or calls was full */
	DROP_STACKS, /* no room to take or send a stack */
	DROP_KINDS,
};

/* Where one CPython version keeps what the kernel reads. */
struct python_offsets {
	__u8 thread_id;
	__u8 thread_frame; /* 0: the process has no Python that we know */
	__u8 through_cframe;
	__u8 cframe_frame;
	__u8 frame_bytes;
	__u8 frame_previous;
	__u8 frame_code;
	__u8 frame_instruction;
	__u8 frame_is_entry; /* 3.11 marks the first frame of each evaluation loop */
	__u8 frame_owner;    /* later versions put a frame of their own before it */
	__u8 code_filename;
	__u8 code_name;
	__u8 code_first_line;
	__u8 code_line_table;
	__u8 code_bytecode; /* 0: the instruction is an index, and not a pointer */
};

#define PYTHON_CODE_HEAD_BYTES 144

/* One address space. User space maps these slots into its own memory. */
struct probe_process {
	/* Written by user space. */
	__u32 generation; /* never reused; 0 marks a free slot */
	__u32 epoch;      /* changes with the set of probes, which may cut calls short */
	__u32 window;     /* salts the ids of heap stacks, so that each window announces its own */
	__u64 start_stack;
	__u8 wanted[SIZE_CLASSES];
	struct python_offsets python;

	/* Written by the kernel. */
	__u32 layout; /* changes whenever the dynamic loader may have moved code */
	__u64 mappings;
	__u64 dropped[DROP_KINDS];
	struct probe_usage {
		__u64 entries;
		__u64 returns;
		__u64 busy_ns; /* taking stacks and searching mappings */
	} usage[MAX_FUNCTIONS];
};

struct block_key {
	__u64 address;
	__u64 generation;
};

struct block {
	__u64 bytes;        /* as requested */
	__u64 extent_bytes; /* of the chunk or the mapping */
	__u64 stack_id;     /* 0 if no stack could be taken */
	__u64 epoch;
};

struct total_key {
	__u64 stack_id;
	__u32 generation;
	__u32 size_class;
};

struct total {
	__s64 bytes;
	__s64 count;
};

struct rule_key {
	__u64 pc;
	__u32 generation;
	__u32 layout;
};

struct python_frame {
	__u64 code;
	__s32 instruction;
	__u16 code_check; /* of the code object's fields, since its address may be reused */
	__u16 is_entry;   /* the outermost frame of one evaluation loop */
};

static inline __attribute__((always_inline)) __u64 hash_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ (hash >> 29);
}

static inline __attribute__((always_inline)) __u16
python_code_check(__u64 filename, __u64 name, __u64 line_table, __u32 first_line)
{
	return hash_mix(hash_mix(hash_mix(hash_mix(0, filename), name), line_table), first_line) >>
	       48;
}

/* Marks the id of a stack that user space has to finish. Such an id is used only once. */
#define STACK_ID_ONE_OFF (1ULL << 63)

/* Announces a stack. After UNWIND_MISS, copy_bytes of the stack from regs.sp follow it. */
struct stack_event {
	__u64 id;
	__u32 slot;
	__u32 generation;
	__u32 layout;
	__u32 copy_bytes;
	__u32 native_count;
	__u32 python_count;
	__u8 function;
	__u8 is_mapping;
	__u8 native_status;
	__u8 python_status;
	struct unwind_regs regs;
	__u64 native[MAX_NATIVE_FRAMES];
	struct python_frame python[MAX_PYTHON_FRAMES];
};

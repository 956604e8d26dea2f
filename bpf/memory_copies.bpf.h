/* Copies what names a dying process's Python frames, since user space will be too late to read it.
 */
#pragma once

#include "maps.bpf.h"

#define OBJECT_SIZE       16
#define STRING_STATE      32
#define STRING_HEAD_BYTES 72
#define ASCII_HEAD_BYTES  48
#define BYTES_HEAD_BYTES  32
#define STRING_IS_ASCII   64

__noinline int send_memory_copy(__u32 generation, __u64 address, __u64 bytes)
{
	struct memory_copy *copy = bpf_ringbuf_reserve(&events, sizeof(*copy), 0);

	if (!copy)
		return 0;
	/* Without the barrier, clang drops the bound that the verifier needs. */
	asm volatile("" : "+r"(bytes));
	if (bytes > sizeof(copy->data))
		bytes = sizeof(copy->data);
	copy->address = address;
	copy->generation = generation;
	copy->bytes = bpf_probe_read_user(copy->data, bytes, (void *)address) ? 0 : bytes;
	bpf_ringbuf_submit(copy, 0);
	return 0;
}

static __always_inline void send_string(__u32 generation, __u64 address)
{
	__u64 state = read_user_word(address + STRING_STATE),
	      length = read_user_word(address + OBJECT_SIZE);

	send_memory_copy(generation, address,
	                 state & STRING_IS_ASCII ? ASCII_HEAD_BYTES + length
	                                         : STRING_HEAD_BYTES + length * (state >> 2 & 7));
}

__noinline int send_frame_copies(__u32 scratch_index, __u32 number)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);
	__u64 code, table;
	__u32 generation;

	if (!scratch || number >= scratch->event.python_count)
		return 0;
	generation = scratch->event.generation;
	code = scratch->event.python[number % MAX_PYTHON_FRAMES].code;
	table = read_user_word(code + scratch->python.code_line_table);
	send_memory_copy(generation, code, PYTHON_CODE_HEAD_BYTES);
	send_string(generation, read_user_word(code + scratch->python.code_filename));
	send_string(generation, read_user_word(code + scratch->python.code_name));
	send_memory_copy(generation, table, BYTES_HEAD_BYTES + read_user_word(table + OBJECT_SIZE));
	return 1;
}

__noinline int send_memory_copies(__u32 scratch_index)
{
	for (__u32 i = 0; i < MAX_PYTHON_FRAMES && send_frame_copies(scratch_index, i); i++)
		;
	return 0;
}

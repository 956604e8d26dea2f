/*
 * IPython compiles each statement of a cell by itself, and frees the code once it has run. So this
 * copies what names such a frame, the first time that it is seen.
 */
#pragma once

#include "memory_copies.bpf.h"

/* Where an ASCII string's characters are since Python 3.12. */
#define SHORT_ASCII_HEAD_BYTES 40

/* Eight characters each. */
#define WORD_MODULE    0x3e656c75646f6d3cULL /* <module> */
#define WORD_CELL_LINE 0x696c206c6c65633cULL /* <cell li */
#define WORD_IPYTHON   0x6e6f68747970693cULL /* <ipython */
/* Five digits and ".py", as a cell's hash ends. Of a digit, only the upper half is compared. */
#define NUMBERED_MASK 0xfffffff0f0f0f0f0ULL
#define WORD_NUMBERED 0x79702e3030303030ULL

static __always_inline int names_statement(__u64 word)
{
	return word == WORD_MODULE || word == WORD_CELL_LINE;
}

__noinline int is_new_cell_frame(__u32 scratch_index, __u32 number)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &scratch_index);
	__u64 name, file, end, key, head = ASCII_HEAD_BYTES;
	const struct python_frame *frame;
	__u8 yes = 1;

	if (!scratch)
		return 0;
	frame = &scratch->event.python[number % MAX_PYTHON_FRAMES];
	name = read_user_word(frame->code + scratch->python.code_name);
	if (names_statement(read_user_word(name + SHORT_ASCII_HEAD_BYTES)))
		head = SHORT_ASCII_HEAD_BYTES;
	else if (!names_statement(read_user_word(name + ASCII_HEAD_BYTES)))
		return 0;
	file = read_user_word(frame->code + scratch->python.code_filename);
	end = file + head + read_user_word(file + OBJECT_SIZE);
	if (read_user_word(file + head) != WORD_IPYTHON &&
	    (read_user_word(end - 8) & NUMBERED_MASK) != WORD_NUMBERED)
		return 0;
	key = hash_mix(hash_mix(scratch->event.generation, frame->code),
	               (__u64)frame->code_check << 32 | (__u32)frame->instruction);
	return !bpf_map_update_elem(&announced, &key, &yes, BPF_NOEXIST);
}

/* For a stack that is about to be sent. */
__noinline int send_cell_copies(__u32 scratch_index, __u32 count)
{
	for (__u32 i = 0; i < MAX_PYTHON_FRAMES && i < count; i++)
		if (is_new_cell_frame(scratch_index, i))
			send_frame_copies(scratch_index, i);
	return 0;
}

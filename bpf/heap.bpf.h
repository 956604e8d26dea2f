/* malloc, mmap and related functions, of glibc and of other allocators. */
#pragma once

#include "call.bpf.h"

#define MAP_SHARED       1
#define MAP_FIXED        0x10
#define MAP_ANONYMOUS    0x20
#define MAP_STACK        0x20000
#define MREMAP_FIXED     2
#define MREMAP_DONTUNMAP 4
#define MAX_ERRNO        4095

static __always_inline __u32 account_of_request(__u64 cookie, __u64 bytes)
{
	return SPEC(cookie)->is_foreign ? foreign_request_account(bytes)
	                                : size_class(chunk_bytes_for(bytes));
}

/* Finds the chunk or the mapping that holds a block of glibc's, and returns its table. */
static __always_inline enum table locate_chunk(struct block_key *key, __u64 *extent_bytes)
{
	struct chunk_header header = {};

	bpf_probe_read_user(&header, sizeof(header), (void *)(key->address - sizeof(header)));
	*extent_bytes = header.size_and_flags & ~CHUNK_FLAGS;
	if (!(header.size_and_flags & CHUNK_MAPPED))
		return TABLE_BLOCKS;
	key->address = (key->address - sizeof(header) - header.before_bytes) & ~(PAGE_BYTES - 1);
	*extent_bytes = round_to_pages(*extent_bytes + header.before_bytes);
	return TABLE_MAPPINGS;
}

__noinline int release_range(__u64 cookie, __u64 start, __u64 bytes, struct block *released)
{
	struct probe_process *process = process_of(cookie);
	__u64 since_ns = bpf_ktime_get_ns();
	struct block last = {};

	if (!process)
		return 0;
	mappings_release(process, start, round_to_pages(bytes), &last);
	if (released)
		*released = last;
	charge(process, cookie, since_ns);
	return 0;
}

/* A mapped chunk is released by the munmap that follows. */
static __always_inline void free_block(struct probe_process *process, __u64 cookie, __u64 address)
{
	struct block_key key = {address, process->generation, KEY_ADDRESS};

	if (address)
		release_block(cookie, &key, 0, TABLE_BLOCKS);
}

/*
 * A block is released at the entry of realloc or mremap, since another thread may be given its
 * address before the return. The call keeps it, in case of failure.
 */
static __always_inline void hold_old_block(struct call *call, __u64 cookie)
{
	__u64 extent_bytes;

	if (!SPEC(cookie)->is_foreign)
		call->old_table = locate_chunk(&call->old_key, &extent_bytes);
	release_block(cookie, &call->old_key, &call->old, call->old_table);
}

static __always_inline void hold_old_range(struct call *call, __u64 cookie, __u64 bytes)
{
	release_range(cookie, call->old_key.address, bytes, &call->old);
	call->old_table = TABLE_MAPPINGS;
	call->account = call->old.account;
	if (call->old.extent_bytes && call->old.extent_bytes != round_to_pages(bytes))
		call->old.bytes = call->old.extent_bytes = round_to_pages(bytes);
}

/* Returns whether the call's return is needed. */
__noinline int heap_begin(__u64 cookie, const struct hit *hit)
{
	const volatile struct call_spec *spec = SPEC(cookie);
	struct probe_process *process = process_of(cookie);
	__u64 address, bytes;
	struct call *call;

	if (!process || !hit)
		return 0;
	address = argument(hit, spec->address_arg);
	bytes = argument(hit, spec->size_arg);
	if (spec->count_arg)
		bytes *= argument(hit, spec->count_arg);
	if (spec->whole_pages)
		bytes = round_to_pages(bytes);

	if (spec->action <= CALL_REALLOCATE &&
	    !is_wanted(process, account_of_request(cookie, bytes))) {
		free_block(process, cookie, address);
		return 0;
	}
	call = call_begin(process, cookie, hit);
	if (!call)
		return 0;
	call->bytes = bytes;
	call->old_key.address = address;
	if (spec->action == CALL_REALLOCATE && address) {
		hold_old_block(call, cookie);
	} else if (spec->action == CALL_REMAP) {
		call->replaces = hit->fourth & MREMAP_FIXED;
		if (!(hit->fourth & MREMAP_DONTUNMAP))
			hold_old_range(call, cookie, hit->second);
	} else if (spec->action == CALL_MAP) {
		call->replaces = hit->fourth & MAP_FIXED;
		call->account = hit->fourth & MAP_SHARED ? ACCOUNT_SHARED : MAPPED_CLASS;
		call->detail =
			(hit->fourth & (MAP_ANONYMOUS | MAP_FIXED)) == MAP_ANONYMOUS && hit->third;
		call->flags = hit->fourth & MAP_STACK ? BLOCK_IS_STACK : 0;
	}
	call_lend(call, 1);
	return 1;
}

__noinline int heap_end(__u64 cookie, const struct hit *hit)
{
	const volatile struct call_spec *spec = SPEC(cookie);
	struct probe_process *process = process_of(cookie);
	const struct call *call = call_current();
	enum table table = TABLE_MAPPINGS;
	struct block block = {};
	struct block_key key = {};

	if (!process || !hit || !call)
		return 0;
	key.generation = process->generation;
	if (spec->result_arg)
		key.address = (__u32)hit->returned ? 0 : read_user_word(call->result_address);
	else if (hit->returned < (__u64)-MAX_ERRNO)
		key.address = hit->returned;
	if (!key.address) {
		/* An mmap inside malloc is not seen where malloc is followed, so that counts too.
		 */
		if (call->bytes >= PAGE_BYTES &&
		    (call->detail || (spec->action <= CALL_REALLOCATE && !spec->result_arg))) {
			process->fate.refused_bytes = call->bytes;
			process->fate.refused_ns = bpf_ktime_get_ns();
			process->fate.refused_stack_id =
				take_stack(&hit->caller, cookie, FAMILY_RARE);
		}
		/* realloc(p, 0) frees p and returns NULL. */
		if (call->old.extent_bytes && (call->bytes || spec->action == CALL_REMAP))
			record_block(cookie, &call->old_key, &call->old, call->old_table);
		return 0;
	}
	if (call->replaces)
		release_range(cookie, key.address, call->bytes, 0);

	block.bytes = block.extent_bytes = call->bytes;
	block.epoch = call->epoch;
	block.account = call->account;
	block.flags = call->flags;
	if (spec->action <= CALL_REALLOCATE)
		table = spec->is_foreign ? TABLE_BLOCKS : locate_chunk(&key, &block.extent_bytes);
	if (!is_wanted(process, table == TABLE_BLOCKS ? account_of_request(cookie, call->bytes)
	                                              : block.account))
		return 0;
	if (table == TABLE_BLOCKS)
		block.account = spec->is_foreign ? foreign_request_account(call->bytes)
		                                 : size_class(block.extent_bytes);
	block.stack_id =
		take_stack(&hit->caller, cookie,
	                   table != TABLE_BLOCKS             ? FAMILY_MAPPING
	                   : call->bytes < SMALL_BLOCK_BYTES ? FAMILY_HEAP | FOR_SMALL_BLOCK
	                                                     : FAMILY_HEAP);
	return record_block(cookie, &key, &block, table);
}

/* Keeps the outstanding blocks and mappings, and their bytes and counts per stack. */
#pragma once

#include "water_mark.bpf.h"

static __always_inline void *map_of(enum table table)
{
	if (table == TABLE_MAPPINGS)
		return &mappings;
	return table == TABLE_CUDA ? (void *)&cuda_blocks : (void *)&blocks;
}

/* Removes the block at key and copies it out. Returns whether there was one. */
static __always_inline int block_take(struct probe_process *process, const struct block_key *key,
                                      struct block *taken, const enum table table)
{
	struct block *block = bpf_map_lookup_elem(map_of(table), key);
	struct total_key total_key;
	struct total *total;

	if (!block)
		return 0;
	*taken = *block;
	if (bpf_map_delete_elem(map_of(table), key))
		return 0;
	__sync_fetch_and_add(&process->entries, -1);
	if (table == TABLE_MAPPINGS)
		__sync_fetch_and_add(&process->mappings, -1);
	total_key = (struct total_key){taken->stack_id, key->generation, taken->account};
	total = bpf_map_lookup_elem(&totals, &total_key);
	if (total) {
		__sync_fetch_and_add(&total->bytes, -taken->bytes);
		__sync_fetch_and_add(&total->count, -1);
	}
	return 1;
}

/* A total is never empty on its way in, since user space may delete one that is. */
static __always_inline int total_add(struct probe_process *process, __u32 generation,
                                     const struct block *block)
{
	struct total_key key = {block->stack_id, generation, block->account};
	struct total *total = bpf_map_lookup_elem(&totals, &key);

	if (!total) {
		struct total first = {(__s64)block->bytes, 1, 0};

		if (!bpf_map_update_elem(&totals, &key, &first, BPF_NOEXIST)) {
			__sync_fetch_and_add(&process->entries, 1);
			__sync_fetch_and_add(&process->totals, 1);
			return 1;
		}
		total = bpf_map_lookup_elem(&totals, &key);
	}
	if (!total)
		return 0;
	__sync_fetch_and_add(&total->bytes, block->bytes);
	__sync_fetch_and_add(&total->count, 1);
	return 1;
}

static __always_inline void block_put(struct probe_process *process, const struct block_key *key,
                                      const struct block *block, const enum table table)
{
	if (!has_room(process) || bpf_map_update_elem(map_of(table), key, block, BPF_NOEXIST)) {
		count_drop(process, DROP_BLOCKS);
		return;
	}
	if (!total_add(process, key->generation, block)) {
		bpf_map_delete_elem(map_of(table), key);
		count_drop(process, DROP_BLOCKS);
		return;
	}
	if (table == TABLE_MAPPINGS)
		__sync_fetch_and_add(&process->mappings, 1);
	__sync_fetch_and_add(&process->entries, 1);
}

/*
 * Returns whether there was a block. taken may be NULL. Here and below, arguments are copied
 * because 6.1 does not let a global function's pointers be a map's key or value.
 */
__noinline int release_block(__u64 cookie, const struct block_key *key, struct block *taken,
                             int table)
{
	struct probe_process *process = process_of(cookie);
	struct block_key own_key;
	struct block block;

	if (!process || !key)
		return 0;
	own_key = *key;
	if (!block_take(process, &own_key, &block, table))
		return 0;
	if (taken)
		*taken = block;
	if (table == TABLE_CUDA)
		move_gpu_level(cookie, block.account, -(__s64)block.bytes, 0);
	return 1;
}

static __always_inline int lacks_small_room(const struct probe_process *process, __u32 generation,
                                            const struct block *block)
{
	struct total_key key = {block->stack_id, generation, block->account};

	return process->totals > ROOM_FOR_SMALL(MAX_TOTALS) && block->stack_id &&
	       !bpf_map_lookup_elem(&totals, &key);
}

/* An address that is handed out again proves that its earlier block was released unseen. */
__noinline int record_block(__u64 cookie, const struct block_key *key, const struct block *block,
                            int table)
{
	struct probe_process *process = process_of(cookie);
	struct block_key own_key;
	struct block own;

	if (!process || !key || !block)
		return 0;
	own_key = *key;
	block_take(process, &own_key, &own, table);
	own = *block;
	if (table == TABLE_BLOCKS && own.bytes < SMALL_BLOCK_BYTES &&
	    lacks_small_room(process, own_key.generation, &own)) {
		own.stack_id = 0;
		count_drop(process, DROP_STACKS);
	}
	block_put(process, &own_key, &own, table);
	if (table == TABLE_CUDA)
		move_gpu_level(cookie, own.account, (__s64)own.bytes, own.stack_id);
	return 0;
}

struct cut {
	struct probe_process *process;
	__u64 start, end;
	struct block *last; /* receives the last mapping that was cut */
};

static __always_inline void put_piece(struct probe_process *process, struct block_key *key,
                                      struct block *piece, __u64 start, __u64 end)
{
	if (start >= end)
		return;
	key->address = start;
	piece->bytes = piece->extent_bytes = end - start;
	block_put(process, key, piece, TABLE_MAPPINGS);
}

static long cut_mapping(void *map, const struct block_key *found, const struct block *mapping,
                        struct cut *cut)
{
	__u64 start = found->address, end = start + mapping->extent_bytes;
	struct block_key key = *found;

	(void)map;
	if (key.generation != cut->process->generation || end <= cut->start || start >= cut->end)
		return 0;
	if (!block_take(cut->process, &key, cut->last, TABLE_MAPPINGS))
		return 0;
	put_piece(cut->process, &key, cut->last, start, cut->start);
	put_piece(cut->process, &key, cut->last, cut->end, end);
	return 0;
}

/*
 * Releases a range of pages, which may hold parts of several mappings. Only that case pays for a
 * search. If anything was released, last has its stack and an extent other than 0.
 */
static __always_inline void mappings_release(struct probe_process *process, __u64 start,
                                             __u64 bytes, struct block *last)
{
	struct block_key key = {start, process->generation, KEY_ADDRESS};
	struct cut cut = {process, start, start + bytes, last};
	struct block *mapping = bpf_map_lookup_elem(&mappings, &key);

	if (start % PAGE_BYTES || cut.end <= start)
		return;
	if (mapping && mapping->extent_bytes == bytes)
		block_take(process, &key, last, TABLE_MAPPINGS);
	else if (process->mappings)
		bpf_for_each_map_elem(&mappings, cut_mapping, &cut, 0);
}

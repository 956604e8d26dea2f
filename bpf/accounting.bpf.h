/* Keeps the outstanding blocks and mappings, and their bytes and counts per stack. */
#pragma once

#include "maps.bpf.h"

static __always_inline void *table_of(int is_mapping)
{
	return is_mapping ? (void *)&mappings : (void *)&blocks;
}

static __always_inline struct total_key total_key_of(const struct block_key *key,
                                                     const struct block *block, int is_mapping)
{
	return (struct total_key){
		.stack_id = block->stack_id,
		.generation = key->generation,
		.size_class = is_mapping ? MAPPED_CLASS : size_class(block->extent_bytes),
	};
}

/* Removes the block at key and copies it out. Returns whether there was one. */
static __always_inline int block_take(struct probe_process *process, const struct block_key *key,
                                      struct block *taken, const int is_mapping)
{
	struct block *block = bpf_map_lookup_elem(table_of(is_mapping), key);
	struct total_key total_key;
	struct total *total;

	if (!block)
		return 0;
	*taken = *block;
	if (bpf_map_delete_elem(table_of(is_mapping), key))
		return 0;
	if (is_mapping)
		__sync_fetch_and_add(&process->mappings, -1);
	total_key = total_key_of(key, taken, is_mapping);
	total = bpf_map_lookup_elem(&totals, &total_key);
	if (total) {
		__sync_fetch_and_add(&total->bytes, -taken->bytes);
		__sync_fetch_and_add(&total->count, -1);
	}
	return 1;
}

static __always_inline void block_put(struct probe_process *process, const struct block_key *key,
                                      const struct block *block, const int is_mapping)
{
	struct total_key total_key = total_key_of(key, block, is_mapping);
	struct total *total = bpf_map_lookup_elem(&totals, &total_key);

	if (!total) {
		struct total zero = {};

		bpf_map_update_elem(&totals, &total_key, &zero, BPF_NOEXIST);
		total = bpf_map_lookup_elem(&totals, &total_key);
	}
	if (!total || bpf_map_update_elem(table_of(is_mapping), key, block, BPF_NOEXIST)) {
		count_drop(process, DROP_BLOCKS);
		return;
	}
	if (is_mapping)
		__sync_fetch_and_add(&process->mappings, 1);
	__sync_fetch_and_add(&total->bytes, block->bytes);
	__sync_fetch_and_add(&total->count, 1);
}

/* An address that is handed out again proves that its earlier block was released unseen. */
static __always_inline void block_replace(struct probe_process *process,
                                          const struct block_key *key, const struct block *block,
                                          const int is_mapping)
{
	struct block stale;

	block_take(process, key, &stale, is_mapping);
	block_put(process, key, block, is_mapping);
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
	block_put(process, key, piece, 1);
}

static long cut_mapping(void *map, const struct block_key *found, const struct block *mapping,
                        struct cut *cut)
{
	__u64 start = found->address, end = start + mapping->extent_bytes;
	struct block_key key = *found;

	(void)map;
	if (key.generation != cut->process->generation || end <= cut->start || start >= cut->end)
		return 0;
	if (!block_take(cut->process, &key, cut->last, 1))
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
	struct block_key key = {start, process->generation};
	struct cut cut = {process, start, start + bytes, last};
	struct block *mapping = bpf_map_lookup_elem(&mappings, &key);

	if (start % PAGE_BYTES || cut.end <= start)
		return;
	if (mapping && mapping->extent_bytes == bytes)
		block_take(process, &key, last, 1);
	else if (process->mappings)
		bpf_for_each_map_elem(&mappings, cut_mapping, &cut, 0);
}

/* The entries of the kernel's tables, as user space holds them: a key and then its value. */
#pragma once

#include "base/base.h"
#include "probe_abi.h"

#define DEFINE_ENTRY(key_type, value_type)                                                         \
	struct value_type##_entry {                                                                \
		struct key_type key;                                                               \
		struct value_type value_type;                                                      \
	}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
DEFINE_ENTRY(block_key, block);
DEFINE_ENTRY(block_key, touch);
DEFINE_ENTRY(block_key, member);
DEFINE_ENTRY(total_key, total);

/* Every key has one size, with the generation at one place, and its value right after it. */
#define CHECK_ENTRY(number, map, key_type, value_type)                                             \
	G_STATIC_ASSERT(                                                                           \
		__builtin_types_compatible_p(typeof(((struct value_type##_entry *)0)->key),        \
	                                     map##_key_type) &&                                    \
		sizeof(struct value_type##_entry) ==                                               \
			sizeof(struct block_key) + sizeof(map##_value_type) &&                     \
		offsetof(struct key_type, generation) == offsetof(struct block_key, generation));
FOR_EACH_TABLE(CHECK_ENTRY)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline size_t entries__bytes(enum table table)
{
#define ENTRY_BYTES(number, map, key_type, value_type) [number] = sizeof(struct value_type##_entry),
	static const size_t bytes[] = {FOR_EACH_TABLE(ENTRY_BYTES)};

	return bytes[table];
}

/* The table that has a family's blocks. */
static inline enum table entries__table_of(enum family family)
{
	static const enum table tables[FAMILIES] = {
		[FAMILY_MAPPING] = TABLE_MAPPINGS,
		[FAMILY_CUDA] = TABLE_CUDA,
		[FAMILY_FAULT] = TABLE_TOUCHES,
		[FAMILY_SPAWN] = TABLE_SPAWNED,
	};

	return tables[family];
}

/* The key of an entry, whatever its table. */
static inline const struct block_key *entries__key(const GArray *entries, size_t index)
{
	return (const void *)(entries->data + index * g_array_get_element_size((GArray *)entries));
}

/* Goes through the items of Python's built-in containers, a batch at a time. */
#pragma once

#include "inspect/python/objects.h"

#define ITEM_BATCH 256

struct item {
	uint64_t key;   /* 0 except in a dict */
	uint64_t value; /* 0 in an empty slot */
};

struct items {
	uint64_t length;
	uint64_t slots, next_slot;   /* a hash table has more slots than items */
	uint64_t table, table_bytes; /* the block beside the object that holds them, if any */

	uint64_t values, keys; /* the first of each; keys is 0 except in a dict */
	uint32_t value_stride, key_stride;
	uint64_t first,
		capacity; /* where a ring or a deque's block starts, and how much it holds */
	bool is_deque, has_hashes;
};

/* Returns false if the object is no container. */
bool items__of(struct python *python, const struct object *object, struct items *items);
/* An instance's attributes, where their names are in its class and it has no dict. */
bool items__of_values(struct python *python, uint64_t keys, uint64_t values, struct items *items);
struct items items__of_vector(uint64_t address, uint64_t length);

/* Reads the next slots, and returns how many. */
size_t items__next(struct python *python, struct items *items, struct item out[ITEM_BATCH]);
void items__skip(struct items *items, uint64_t slots);

/* Looks among a dict's first entries for a key that is a str. Returns the value, or 0. */
uint64_t dict__find(struct python *python, uint64_t address, const char *key);

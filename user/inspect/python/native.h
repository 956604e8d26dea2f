/* Recognizes C++ objects by the target's own run-time type information, and malloc's blocks. */
#pragma once

#include "inspect/memory.h"

enum native_class {
	NATIVE_NONE, /* no object with a vtable */
	NATIVE_OTHER,
	NATIVE_TENSOR,
	NATIVE_SPARSE_TENSOR,
	NATIVE_STORAGE,
	NATIVE_AUTOGRAD_META,
	NATIVE_NODE,
	NATIVE_PYTHON_NODE,
	NATIVE_ACCUMULATOR, /* the node that stands for a parameter */
	NATIVE_ARROW_BUFFER,
};

struct native {
	struct memory *memory;
	GHashTable *classes; /* by vtable */
};

void native__init(struct native *native, struct memory *memory);
void native__clear(struct native *native);

enum native_class native__class_of_vtable(struct native *native, uint64_t vtable);
enum native_class native__class_at(struct native *native, uint64_t address);
/* The size of the block of glibc's that is in use at that address. 0 with any other allocator. */
uint64_t native__block_bytes(const struct native *native, uint64_t address);

static inline bool native__is_tensor(enum native_class class)
{
	return class == NATIVE_TENSOR || class == NATIVE_SPARSE_TENSOR;
}

static inline bool native__is_node(enum native_class class)
{
	return class == NATIVE_NODE || class == NATIVE_PYTHON_NODE || class == NATIVE_ACCUMULATOR;
}

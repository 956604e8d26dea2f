/* Reads NumPy's arrays, whose structure is the same in NumPy 1 and 2. */
#pragma once

#include "inspect/python/tree.h"

struct ndarray {
	uint64_t data;
	uint64_t span_bytes; /* from its first element to the end of its last */
	uint64_t base;       /* the object that owns the data, if it does not itself */
	bool owns_data, has_objects;
	struct example example;
};

bool ndarray__read(struct python *python, uint64_t address, struct ndarray *array);

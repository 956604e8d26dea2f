/* Reads the pools in which CPython keeps its small objects. */
#pragma once

#include "inspect/maps.h"

struct pool {
	uint32_t blocks; /* in use */
	uint32_t block_bytes;
};

/* Returns whether address lies in a pool. pool_bytes depends on the version. */
bool pools__read(const struct process *process, uint64_t pool_bytes, uint64_t address,
                 struct pool *pool);

#define POOLS_RANGE_BYTES (8ULL << 20)

/* The bytes of the objects in all pools within POOLS_RANGE_BYTES from start. */
int64_t pools__used_bytes(const struct process *process, uint64_t pool_bytes, uint64_t start);
/* Appends the addresses, as uint64_t, of the pools in that range that are in use. */
void pools__list(const struct process *process, uint64_t pool_bytes, uint64_t start,
                 GArray *addresses);

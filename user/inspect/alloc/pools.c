#include "inspect/alloc/pools.h"

#include "probe_abi.h"

/* No arena is smaller, so one that overlaps a group covers one of its ends. */
#define GROUP_BYTES (256ULL << 10)

static bool read_header(const struct process *process, uint64_t pool_bytes, uint64_t address,
                        struct pool *pool)
{
	struct pool_header header;

	if (!process__read(process, address, &header, sizeof(header)))
		return false;
	*pool = (struct pool){header.blocks, pool_block_bytes(&header)};
	return pool_is_valid(&header, pool_bytes);
}

/* Reading any other page would make the kernel bring it in. */
static bool is_in_ram(uint64_t entry)
{
	return entry & PAGEMAP_PRESENT && !(entry & PAGEMAP_FILE_OR_SHARED);
}

bool pools__read(const struct process *process, uint64_t pool_bytes, uint64_t address,
                 struct pool *pool)
{
	uint64_t entry;

	if (!pool_bytes)
		return false;
	address -= address % pool_bytes;
	maps__read_pages(process, address, &entry, 1);
	return is_in_ram(entry) && read_header(process, pool_bytes, address, pool);
}

/* Returns the bytes in use. addresses may be NULL. */
static int64_t scan_range(const struct process *process, uint64_t pool_bytes, uint64_t start,
                          GArray *addresses)
{
	uint64_t entries[POOLS_RANGE_BYTES / PAGE_BYTES];
	int64_t used_bytes = 0;
	struct pool pool;

#define IS_POOL(offset)                                                                            \
	(is_in_ram(entries[(offset) / PAGE_BYTES]) &&                                              \
	 read_header(process, pool_bytes, start + (offset), &pool))
	maps__read_pages(process, start, entries, G_N_ELEMENTS(entries));
	for (uint64_t group = 0; group < POOLS_RANGE_BYTES; group += GROUP_BYTES) {
		bool has_pools = IS_POOL(group) || IS_POOL(group + GROUP_BYTES - pool_bytes);

		/* The newest arena may start within the group, and be in use only as far as is
		 * resident. */
		for (uint64_t offset = group;
		     addresses && offset + pool_bytes < group + GROUP_BYTES; offset += pool_bytes)
			has_pools |= !is_in_ram(entries[(offset + pool_bytes) / PAGE_BYTES]) &&
			             IS_POOL(offset);
		if (!has_pools)
			continue;
		for (uint64_t offset = group; offset < group + GROUP_BYTES; offset += pool_bytes) {
			if (!IS_POOL(offset))
				continue;
			used_bytes += (int64_t)pool.blocks * pool.block_bytes;
			if (addresses && pool.blocks)
				g_array_append_vals(addresses, &(uint64_t){start + offset}, 1);
		}
	}
	return used_bytes;
}

int64_t pools__used_bytes(const struct process *process, uint64_t pool_bytes, uint64_t start)
{
	return scan_range(process, pool_bytes, start, NULL);
}

void pools__list(const struct process *process, uint64_t pool_bytes, uint64_t start,
                 GArray *addresses)
{
	scan_range(process, pool_bytes, start, addresses);
}

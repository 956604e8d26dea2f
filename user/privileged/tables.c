#include "privileged/tables.h"

#include <bpf/bpf.h>
#include <string.h>

#include "privileged/slots.h"

#define BATCH_SIZE 2048

void tables__visit(const struct kernel *kernel, enum table table, entry_fn visit, void *context)
{
	size_t entry_bytes = entries__bytes(table),
	       value_bytes = entry_bytes - sizeof(struct block_key);
	g_autofree char *room = g_malloc((BATCH_SIZE + 1) * entry_bytes);
	struct block_key *entry = (void *)room, *keys = (void *)(room + entry_bytes);
	char *values = (char *)(keys + BATCH_SIZE);
	uint32_t position = 0, most = 0;

	/* Batches go by bucket, so that an entry deleted meanwhile does not restart the reading. */
	for (int err = 0, first = true; !err; first = false) {
		uint32_t count = BATCH_SIZE;

		err = bpf_map_lookup_batch(kernel__table_fd(kernel, table),
		                           first ? NULL : &position, &position, keys, values,
		                           &count, NULL);
		most = MAX(most, MIN(count, BATCH_SIZE));
		for (size_t i = 0; (!err || err == -ENOENT) && i < count; i++) {
			*entry = keys[i];
			memcpy(entry + 1, values + i * value_bytes, value_bytes);
			visit(context, entry);
		}
	}
	/* A reader that is forked later must not find other jobs' entries here. */
	explicit_bzero(room, entry_bytes + most * sizeof(*keys));
	explicit_bzero(values, most * value_bytes);
}

void tables__delete(const struct kernel *kernel, int slot, enum table table, const void *key)
{
	volatile struct probe_process *process = slots__at(kernel__slots(kernel), slot);

	if (bpf_map_delete_elem(kernel__table_fd(kernel, table), key))
		return;
	/* The tables that evict by themselves do not count towards a process's room. */
	if (table != TABLE_TOUCHES && table != TABLE_SPAWNED)
		__sync_fetch_and_add(&process->entries, -1);
	if (table == TABLE_TOTALS)
		__sync_fetch_and_add(&process->totals, -1);
}

/* Reading a table costs a millisecond even when it is empty. */
static bool was_hit(const volatile struct probe_process *process, enum family family)
{
	for (size_t i = 0; i < function_count; i++)
		if (functions[i].family == family && process->usage[i].entries)
			return true;
	/* malloc makes mappings too. */
	return family == FAMILY_MAPPING && process->totals;
}

struct purge {
	const struct kernel *kernel;
	int slot;
	enum table table;
	enum family family;
};

static void purge_entry(void *context, const void *entry)
{
	const struct purge *purge = context;
	const struct block_entry *block = entry;
	const struct total_entry *total = entry;

	if (block->key.generation !=
	            slots__owner(kernel__slots(purge->kernel), purge->slot)->generation ||
	    (purge->table == TABLE_BLOCKS &&
	     account_family(block->block.account) != purge->family) ||
	    (purge->table == TABLE_TOTALS && account_family(total->key.account) != purge->family))
		return;
	tables__delete(purge->kernel, purge->slot, purge->table, entry);
}

void tables__purge(const struct kernel *kernel, int slot, enum family family)
{
	volatile struct probe_process *process = slots__at(kernel__slots(kernel), slot);
	const enum table tables[] = {entries__table_of(family), TABLE_TOTALS};

	if (family_sees_peaks(family) || !was_hit(process, family))
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
		tables__visit(kernel, tables[i], purge_entry,
		              &(struct purge){kernel, slot, tables[i], family});
	if (family == FAMILY_MAPPING)
		process->mappings = 0;
}

void tables__release_slot(const struct kernel *kernel, int slot)
{
	/* This turns its programs off, though its links may still be closing. */
	slots__at(kernel__slots(kernel), slot)->generation = 0;
	for (enum family family = 0; family < FAMILY_RARE; family++)
		tables__purge(kernel, slot, family);
	slots__release(kernel__slots(kernel), slot);
}

void tables__enrol(const struct kernel *kernel, pid_t pid, struct member member)
{
	bpf_map_update_elem(kernel__table_fd(kernel, TABLE_MEMBERS),
	                    &(members_key_type){.address = pid}, &member, BPF_ANY);
}

struct member tables__member(const struct kernel *kernel, pid_t pid)
{
	members_value_type member = {0};

	bpf_map_lookup_elem(kernel__table_fd(kernel, TABLE_MEMBERS),
	                    &(members_key_type){.address = pid}, &member);
	return member;
}

void tables__remove_member(const struct kernel *kernel, pid_t pid)
{
	bpf_map_delete_elem(kernel__table_fd(kernel, TABLE_MEMBERS),
	                    &(members_key_type){.address = pid});
}

struct listing {
	uint32_t job;
	GArray *members;
};

static void list_member(void *context, const void *entry)
{
	const struct listing *listing = context;

	if (((const struct member_entry *)entry)->member.job == listing->job)
		g_array_append_vals(listing->members, entry, 1);
}

GArray *tables__members_of(const struct kernel *kernel, uint32_t job)
{
	struct listing listing = {job, array_of(struct member_entry)};

	tables__visit(kernel, TABLE_MEMBERS, list_member, &listing);
	return listing.members;
}

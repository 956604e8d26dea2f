#include "inspect/python/cycles.h"

#include <linux/types.h>
#include <string.h>

#include "python_pool.h"

#define MAX_POOL_BYTES (1ULL << 30)
/* One search for pools takes about as long as reading this much of them. */
#define SEARCH_COST_BYTES 65536
#define MAX_SLOTS         16384
/* Each time a type has given this many seeds, half as many of its further objects are taken. */
#define SEEDS_PER_RATE 4096
#define NAMED_TYPES    3

struct suspect {
	struct object object;
	uint32_t references_found;
	float weight; /* 0 unless it is a seed */
	bool is_alive;
};

enum phase {
	SEEDING,
	COUNTING,
	REVIVING,
};

struct cycles {
	struct tree *tree;
	enum phase phase;
	size_t most_suspects;
	uint64_t cursor, scanned_bytes;
	GArray *pools;
	GHashTable *seed_counts; /* by type */
	GArray *suspects;
	GHashTable *indices; /* by address; each is 1 more than the index */
	GArray *revived;     /* indices, as uint32_t, whose referents are yet to be revived */
	size_t next;
};

struct cycles *cycles__new(struct tree *tree)
{
	struct cycles *cycles = g_new0(struct cycles, 1);

	cycles->tree = tree;
	cycles->most_suspects = tree->most_nodes / 3;
	cycles->pools = array_of(uint64_t);
	cycles->seed_counts = g_hash_table_new(NULL, NULL);
	cycles->suspects = array_of(struct suspect);
	cycles->indices = g_hash_table_new(NULL, NULL);
	cycles->revived = array_of(uint32_t);
	return cycles;
}

void cycles__free(struct cycles *cycles)
{
	if (!cycles)
		return;
	g_array_unref(cycles->revived);
	g_hash_table_unref(cycles->indices);
	g_array_unref(cycles->suspects);
	g_hash_table_unref(cycles->seed_counts);
	g_array_unref(cycles->pools);
	g_free(cycles);
}

static struct suspect *suspect_at(const struct cycles *cycles, size_t index)
{
	return &g_array_index(cycles->suspects, struct suspect, index);
}

static size_t number_of(const struct cycles *cycles, uint64_t address)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(cycles->indices, GSIZE_TO_POINTER(address)));
}

static void add_suspect(struct cycles *cycles, const struct suspect *suspect)
{
	g_array_append_vals(cycles->suspects, suspect, 1);
	g_hash_table_insert(cycles->indices, GSIZE_TO_POINTER(suspect->object.address),
	                    GSIZE_TO_POINTER(cycles->suspects->len));
}

/* words starts at the collector's header, which links every object that it tracks. */
static void try_seed(struct cycles *cycles, uint64_t address, const uint64_t words[4],
                     uint32_t header_bytes)
{
	struct suspect seed = {.object = {address, NULL, (uint32_t)words[2], 0}};
	const struct type *type;
	size_t taken, rate;

	if (!memory__is_pointer(words[0]) || !memory__is_pointer(words[1] & ~7ULL) || !words[2] ||
	    words[2] >> 24 || address_set__has(cycles->tree->seen, address))
		return;
	type = types__at(&cycles->tree->python, words[3]);
	/* Every cycle has a member that is not a tuple. */
	if (!type || type->is_leaf || type->header_bytes != header_bytes ||
	    type->form == FORM_TUPLE)
		return;
	taken = GPOINTER_TO_SIZE(g_hash_table_lookup(cycles->seed_counts, type));
	rate = 1ULL << MIN(taken / SEEDS_PER_RATE, 20);
	if ((address * 0x9e3779b97f4a7c15ULL >> 40) % rate ||
	    cycles->suspects->len >= cycles->most_suspects / 2 ||
	    !object__read(&cycles->tree->python, address, &seed.object))
		return;
	seed.weight = (float)rate;
	g_hash_table_insert(cycles->seed_counts, (void *)type, GSIZE_TO_POINTER(taken + 1));
	add_suspect(cycles, &seed);
}

static void seed_from_pool(struct cycles *cycles, uint64_t address)
{
	uint64_t pool_bytes = MIN(cycles->tree->python.target->pool_bytes, POOL_BYTES),
		 words[POOL_BYTES / 8], block_bytes;
	struct pool_header header;

	cycles->scanned_bytes += pool_bytes;
	if (!memory__read_uncached(cycles->tree->python.memory, address, words, pool_bytes))
		return;
	memcpy(&header, words, sizeof(header));
	block_bytes = pool_block_bytes(&header);
	if (!pool_is_valid(&header, pool_bytes) || !header.blocks || block_bytes < 48)
		return;
	/* An instance whose dict the interpreter manages has two more words before that header. */
	for (uint64_t at = sizeof(header); at + block_bytes <= header.next_offset;
	     at += block_bytes)
		for (uint32_t header_bytes = 16; header_bytes <= 32; header_bytes += 16)
			try_seed(cycles, address + at + header_bytes,
			         words + (at + header_bytes - 16) / 8, header_bytes);
}

static bool seed(struct cycles *cycles)
{
	const struct python_target *target = cycles->tree->python.target;
	GArray *pools = cycles->pools;

	if (!pools->len) {
		cycles->scanned_bytes += SEARCH_COST_BYTES;
		return cycles->scanned_bytes < MAX_POOL_BYTES &&
		       target->next_pools(target->source, &cycles->cursor, pools);
	}
	seed_from_pool(cycles, g_array_index(pools, uint64_t, pools->len - 1));
	g_array_set_size(pools, pools->len - 1);
	return cycles->scanned_bytes < MAX_POOL_BYTES;
}

static void count_reference(void *context, enum edge edge, uint64_t name, uint64_t address)
{
	struct cycles *cycles = context;
	struct suspect suspect = {.references_found = 1};
	size_t number;

	(void)edge, (void)name;
	if (address_set__has(cycles->tree->seen, address))
		return;
	if ((number = number_of(cycles, address)))
		suspect_at(cycles, number - 1)->references_found++;
	else if (cycles->suspects->len < cycles->most_suspects &&
	         object__read(&cycles->tree->python, address, &suspect.object) &&
	         !suspect.object.type->is_leaf && suspect.object.type->flags & TYPE_HAS_GC)
		add_suspect(cycles, &suspect);
}

static void revive(void *context, enum edge edge, uint64_t name, uint64_t address)
{
	struct cycles *cycles = context;
	uint32_t number = number_of(cycles, address), index = number - 1;

	(void)edge, (void)name;
	if (!number || suspect_at(cycles, index)->is_alive)
		return;
	suspect_at(cycles, index)->is_alive = true;
	g_array_append_val(cycles->revived, index);
}

static void visit_references(struct cycles *cycles, size_t index, typeof(revive) *visit)
{
	struct python *python = &cycles->tree->python;
	struct object object = suspect_at(cycles, index)->object;
	struct item batch[ITEM_BATCH];
	struct items items;
	size_t count;

	referents__of(python, &object, &(struct referent_visitor){visit, cycles, true});
	if (!items__of(python, &object, &items))
		return;
	while (items.next_slot < MAX_SLOTS && (count = items__next(python, &items, batch)))
		for (size_t i = 0; i < count; i++) {
			if (batch[i].value)
				visit(cycles, EDGE_VALUE, 0, batch[i].value);
			if (batch[i].value && batch[i].key)
				visit(cycles, EDGE_KEY, 0, batch[i].key);
		}
}

/* What has a reference from anywhere else is alive, and so is all that it refers to. */
static bool revive_next(struct cycles *cycles)
{
	GArray *revived = cycles->revived;
	const struct suspect *suspect;

	if (revived->len) {
		uint32_t index = g_array_index(revived, uint32_t, revived->len - 1);

		g_array_set_size(revived, revived->len - 1);
		visit_references(cycles, index, revive);
		return true;
	}
	if (cycles->next == cycles->suspects->len)
		return false;
	suspect = suspect_at(cycles, cycles->next++);
	if (suspect->references_found != suspect->object.references)
		revive(cycles, EDGE_UNNAMED, 0, suspect->object.address);
	return true;
}

bool cycles__step(struct cycles *cycles)
{
	if (cycles->phase == REVIVING)
		return revive_next(cycles);
	if (cycles->phase == SEEDING) {
		cycles->phase = seed(cycles) ? SEEDING : COUNTING;
	} else if (cycles->next < cycles->suspects->len) {
		visit_references(cycles, cycles->next++, count_reference);
	} else {
		cycles->phase = REVIVING;
		cycles->next = 0;
	}
	return true;
}

/* The user's own classes say the most, and the built-in containers the least. */
static int interest_of(const struct type *type)
{
	return type->is_user ? 2 : type->form == FORM_OPAQUE || type->flags & TYPE_HEAP;
}

static char *name_types(GHashTable *counts)
{
	GString *names = g_string_new(NULL);

	for (int i = 0; i < NAMED_TYPES && g_hash_table_size(counts); i++) {
		const struct type *best = NULL, *type;
		void *count, *best_count = NULL;
		GHashTableIter each;

		g_hash_table_iter_init(&each, counts);
		while (g_hash_table_iter_next(&each, (void **)&type, &count))
			if (!best || (COMPARE(interest_of(type), interest_of(best))
			                      ?: COMPARE(count, best_count)) > 0) {
				best = type;
				best_count = count;
			}
		g_string_append_printf(names, "%s%s", i ? ", " : "", best ? best->name : "");
		g_hash_table_remove(counts, best);
	}
	return g_string_free(names, !names->len);
}

static int compare_weights(const void *left, const void *right)
{
	return COMPARE(((const struct garbage *)left)->weight,
	               ((const struct garbage *)right)->weight);
}

GArray *cycles__garbage(struct cycles *cycles)
{
	g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
	GArray *garbage = array_of(struct garbage);

	array_for_each (struct suspect, suspect, cycles->suspects) {
		struct garbage seed = {suspect->object.address, suspect->weight};
		void *type = (void *)suspect->object.type;

		if (suspect->is_alive)
			continue;
		g_hash_table_insert(
			counts, type,
			GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(counts, type)) + 1));
		if (seed.weight)
			g_array_append_val(garbage, seed);
	}
	/* A cycle is charged through its first seed, which should be the one most surely taken. */
	g_array_sort(garbage, compare_weights);
	cycles->tree->garbage_types = name_types(counts);
	return garbage;
}

#include "inspect/python/extensions.h"

#define MAX_POINTERS  200000
#define SCANNED_WORDS 96
/* Each further step follows more stale pointers. Arrow's buffers are confirmed by their class. */
#define USUAL_STEPS 3
#define ARROW_STEPS 10
/* A block that is larger holds data, and no pointers. */
#define MAX_SCANNED_BYTES 4096

struct pointer {
	uint64_t address;
	struct payer payer;
	uint32_t steps_left;
};

/* arrow::Buffer, after its vtable and flags. */
struct raw_arrow_buffer {
	uint64_t data, bytes, capacity;
};

struct extensions {
	struct tree *tree;
	struct tensors *tensors;
	GArray *pointers;
	GHashTable *sampled; /* the index of each pointer that a sample gave, by its address */
	size_t next;
};

struct extensions *extensions__new(struct tree *tree, struct tensors *tensors)
{
	struct extensions *extensions = g_new0(struct extensions, 1);

	extensions->tree = tree;
	extensions->tensors = tensors;
	extensions->pointers = array_of(struct pointer);
	extensions->sampled = g_hash_table_new(NULL, NULL);
	return extensions;
}

void extensions__free(struct extensions *extensions)
{
	if (!extensions)
		return;
	g_hash_table_unref(extensions->sampled);
	g_array_unref(extensions->pointers);
	g_free(extensions);
}

static void add_pointer(struct extensions *extensions, struct pointer pointer)
{
	void *key = GSIZE_TO_POINTER(pointer.address), *index;
	GArray *pointers = extensions->pointers;

	if (!memory__is_pointer(pointer.address) || pointer.address % 16 ||
	    pointers->len >= MAX_POINTERS ||
	    address_set__has(extensions->tree->seen, pointer.address))
		return;
	/* A block that two items of a sample point to exists once, and not once for each item. */
	if (g_hash_table_lookup_extended(extensions->sampled, key, NULL, &index)) {
		g_array_index(pointers, struct pointer, GPOINTER_TO_SIZE(index)).payer.weight = 1;
		return;
	}
	if (pointer.payer.weight > 1)
		g_hash_table_insert(extensions->sampled, key, GSIZE_TO_POINTER(pointers->len));
	g_array_append_val(pointers, pointer);
}

void extensions__add(struct extensions *extensions, struct payer payer, const struct type *type,
                     uint64_t word)
{
	add_pointer(extensions,
	            (struct pointer){word, payer,
	                             type->lineage & IS_ARROW ? ARROW_STEPS : USUAL_STEPS});
}

static void charge_arrow_buffer(struct tree *tree, const struct pointer *pointer)
{
	struct raw_arrow_buffer raw;

	memory__read(tree->python.memory, pointer->address + 16, &raw, sizeof(raw));
	if (raw.bytes <= raw.capacity)
		tree__charge_buffer(
			tree, pointer->payer,
			&(struct buffer){raw.data, raw.capacity, HOLDER_HOST, USE_ARRAYS});
}

static void read_block(struct extensions *extensions, struct pointer pointer)
{
	struct native *native = &tensors__torch(extensions->tensors)->native;
	uint64_t bytes = native__block_bytes(native, pointer.address), words[SCANNED_WORDS];
	struct buffer block = {pointer.address, bytes, HOLDER_HOST, USE_NATIVE};
	struct tree *tree = extensions->tree;
	enum native_class class;
	struct object object;
	size_t count;

	if (!bytes || address_set__has(tree->seen, pointer.address) ||
	    object__read(&tree->python, pointer.address, &object))
		return;
	class = bytes > MAX_SCANNED_BYTES ? NATIVE_NONE : native__class_at(native, pointer.address);
	if (native__is_tensor(class)) {
		tensors__charge_native(extensions->tensors, pointer.payer, pointer.address,
		                       USE_TENSORS);
		return;
	}
	if (class == NATIVE_ARROW_BUFFER)
		charge_arrow_buffer(tree, &pointer);
	if (!tree__charge_buffer(tree, pointer.payer, &block) || !--pointer.steps_left ||
	    bytes > MAX_SCANNED_BYTES)
		return;
	count = MIN(bytes / 8 - 1, SCANNED_WORDS);
	memory__read(tree->python.memory, pointer.address, words, 8 * count);
	for (size_t i = 0; i < count; i++)
		if (words[i] - pointer.address >= bytes)
			add_pointer(extensions,
			            (struct pointer){words[i], pointer.payer, pointer.steps_left});
}

bool extensions__step(struct extensions *extensions)
{
	if (extensions->next == extensions->pointers->len)
		return false;
	read_block(extensions,
	           g_array_index(extensions->pointers, struct pointer, extensions->next++));
	return true;
}

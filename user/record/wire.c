#include "record/wire.h"

#include "base/text.h"

#define MOST_NAMES_BYTES (16 << 20)
/* Of frames and stacks. Past it, new stacks have no frames. */
#define MOST_STORED_BYTES (128 << 20)
#define ENTRY_BYTES       96
#define MOST_IDS          2000000
#define MOST_FRAMES       4096

struct wire_encoder {
	GHashTable *frames; /* struct frame to its id */
	GHashTable *stacks;
};

struct wire_encoder *wire_encoder__new(void)
{
	return g_memdup2(
		&(struct wire_encoder){g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL)},
		sizeof(struct wire_encoder));
}

void wire_encoder__free(struct wire_encoder *encoder)
{
	if (!encoder)
		return;
	g_hash_table_unref(encoder->frames);
	g_hash_table_unref(encoder->stacks);
	g_free(encoder);
}

/* Frames are numbered from 1, in the order in which they are sent. */
static size_t encode_frame(struct wire_encoder *encoder, const struct frame *frame,
                           json_t *new_frames)
{
	size_t id = GPOINTER_TO_SIZE(g_hash_table_lookup(encoder->frames, frame));

	if (id)
		return id;
	id = g_hash_table_size(encoder->frames) + 1;
	g_hash_table_insert(encoder->frames, (void *)frame, GSIZE_TO_POINTER(id));
	json_array_append_new(
		new_frames, json_pack("[boooIi]", frame->is_python, text__to_json(frame->function),
	                              text__to_json(frame->file), text__to_json(frame->module),
	                              (json_int_t)frame->address, frame->line));
	return id;
}

static json_t *encode_stack(struct wire_encoder *encoder, const struct stack *stack,
                            json_t *new_frames)
{
	json_t *ids = json_array();
	int site = 0;

	for (size_t i = 0; i < MIN(stack->depth, MOST_FRAMES); i++) {
		json_array_append_new(ids, json_integer((json_int_t)encode_frame(
						   encoder, stack->frames[i], new_frames)));
		site = !site && stack->frames[i] == stack->site ? (int)i : site;
	}
	return json_pack("[IbioIIo]", (json_int_t)stack->id, stack->is_whole, site,
	                 text__to_json(stack->site_source), (json_int_t)stack->cause,
	                 (json_int_t)stack->clues, ids);
}

char *wire_encoder__encode(struct wire_encoder *encoder, const struct sample *sample)
{
	g_autoptr(GPtrArray) stacks = g_ptr_array_new();
	json_t *root = codec__to_json(sample, stacks), *new_frames = json_array(),
	       *new_stacks = json_array();
	char *text;

	ptr_array_for_each (struct stack, stack, stacks)
		if (g_hash_table_add(encoder->stacks, stack))
			json_array_append_new(new_stacks, encode_stack(encoder, stack, new_frames));
	json_object_set_new(root, "frames", new_frames);
	json_object_set_new(root, "stacks", new_stacks);
	text = json_dumps(root, JSON_COMPACT);
	json_decref(root);
	return text;
}

struct wire_decoder {
	struct names *names;
	/* Frames and stacks by their content, so that a new reader's are the same as the last
	 * one's. */
	GHashTable *stored;
	size_t stored_bytes;
	struct stack *unknown;
	/* By the encoder's ids. */
	GPtrArray *frames;
	GHashTable *stacks;
};

struct wire_decoder *wire_decoder__new(void)
{
	struct wire_decoder *decoder = g_new0(struct wire_decoder, 1);

	decoder->names = names__new(MOST_NAMES_BYTES);
	decoder->stored = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
	                                        (GDestroyNotify)g_bytes_unref, g_free);
	decoder->unknown = g_new0(struct stack, 1);
	decoder->frames = g_ptr_array_new();
	decoder->stacks = g_hash_table_new(NULL, NULL);
	return decoder;
}

void wire_decoder__free(struct wire_decoder *decoder)
{
	if (!decoder)
		return;
	g_hash_table_unref(decoder->stacks);
	g_ptr_array_unref(decoder->frames);
	g_free(decoder->unknown);
	g_hash_table_unref(decoder->stored);
	names__free(decoder->names);
	g_free(decoder);
}

void wire_decoder__restart(struct wire_decoder *decoder)
{
	g_ptr_array_set_size(decoder->frames, 0);
	g_hash_table_remove_all(decoder->stacks);
}

/* Returns the one copy of an object whose padding is zero, or NULL if there is no room for it. */
static void *store(struct wire_decoder *decoder, const void *object, size_t bytes)
{
	g_autoptr(GBytes) key = g_bytes_new(object, bytes);
	void *copy = g_hash_table_lookup(decoder->stored, key);

	if (copy || decoder->stored_bytes > MOST_STORED_BYTES)
		return copy;
	decoder->stored_bytes += 2 * bytes + ENTRY_BYTES;
	copy = g_memdup2(object, bytes);
	g_hash_table_insert(decoder->stored, g_steal_pointer(&key), copy);
	return copy;
}

static json_int_t number_at(const json_t *row, size_t index)
{
	return json_integer_value(json_array_get(row, index));
}

/* Returns false if there was a name, and no room for it. */
static bool take_name(const struct wire_decoder *decoder, const json_t *row, size_t index,
                      const char **name)
{
	const char *text = json_string_value(json_array_get(row, index));

	*name = names__intern(decoder->names, text);
	return *name || !text;
}

static struct frame *decode_frame(struct wire_decoder *decoder, const json_t *row)
{
	g_autofree struct frame *frame = g_new0(struct frame, 1);

	frame->is_python = json_is_true(json_array_get(row, 0));
	frame->address = number_at(row, 4);
	frame->line = (int)CLAMP(number_at(row, 5), 0, INT32_MAX);
	if (!take_name(decoder, row, 1, &frame->function) ||
	    !take_name(decoder, row, 2, &frame->file) ||
	    !take_name(decoder, row, 3, &frame->module))
		return NULL;
	return store(decoder, frame, sizeof(*frame));
}

static struct stack *decode_stack(struct wire_decoder *decoder, const json_t *row)
{
	const json_t *ids = json_array_get(row, 6);
	size_t depth = MIN(json_array_size(ids), MOST_FRAMES), site = number_at(row, 2);
	size_t bytes = sizeof(struct stack) + depth * sizeof(void *);
	g_autofree struct stack *stack = g_malloc0(bytes);
	struct stack *stored;

	for (size_t i = 0; i < depth; i++) {
		size_t index = (size_t)number_at(ids, i) - 1;

		stack->frames[i] =
			index < decoder->frames->len ? decoder->frames->pdata[index] : NULL;
		if (!stack->frames[i])
			return NULL;
	}
	if (site >= depth)
		return NULL;
	stack->depth = depth;
	stack->is_whole = json_is_true(json_array_get(row, 1));
	stack->site = stack->frames[site];
	take_name(decoder, row, 3, &stack->site_source);
	stack->cause = number_at(row, 4);
	stack->clues = number_at(row, 5);
	stored = store(decoder, stack, bytes);
	if (stored && !stored->id)
		stored->id = g_hash_table_size(decoder->stored);
	return stored;
}

static const struct stack *find_stack(void *context, int64_t id)
{
	const struct wire_decoder *decoder = context;

	return g_hash_table_lookup(decoder->stacks, GSIZE_TO_POINTER(id)) ?: decoder->unknown;
}

struct sample *wire_decoder__decode(struct wire_decoder *decoder, const char *text, size_t bytes)
{
	json_t *root = json_loadb(text, bytes, 0, NULL), *row;
	struct sample *sample;
	size_t i;

	json_array_foreach (json_object_get(root, "frames"), i, row)
		if (decoder->frames->len < MOST_IDS)
			g_ptr_array_add(decoder->frames, decode_frame(decoder, row));
	json_array_foreach (json_object_get(root, "stacks"), i, row)
		if (g_hash_table_size(decoder->stacks) < MOST_IDS)
			g_hash_table_insert(decoder->stacks, GSIZE_TO_POINTER(number_at(row, 0)),
			                    decode_stack(decoder, row));
	sample = codec__from_json(root, &(struct decoder){find_stack, decoder, decoder->names});
	json_decref(root);
	if (!sample)
		return NULL;
	/* They were sorted by the encoder's ids. */
	array_for_each (struct process_sample, process, sample->processes) {
		stack_usages__normalize(process->tracked);
		stack_usages__normalize(process->survivors);
	}
	return sample;
}

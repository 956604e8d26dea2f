/* pprof's profile.proto. Its tools read the message with or without gzip around it. */
#include <string.h>

#include "base/text.h"
#include "report/output.h"
#include "report/profile.h"

/* Field numbers of Profile. Those of the small messages inside it are in the order written. */
enum {
	SAMPLE_TYPE = 1,
	SAMPLE = 2,
	MAPPING = 3,
	LOCATION = 4,
	FUNCTION = 5,
	STRING = 6,
	DEFAULT_SAMPLE_TYPE = 14,
};

struct encoder {
	GString *out;
	GHashTable *strings, *locations;
};

static void put_varint(GString *out, uint64_t number)
{
	for (; number > 127; number >>= 7)
		g_string_append_c(out, (char)(number | 128));
	g_string_append_c(out, (char)number);
}

static GString *with_number(GString *out, int field, uint64_t number)
{
	put_varint(out, (uint64_t)field << 3);
	put_varint(out, number);
	return out;
}

/* Takes the message over. */
static GString *with_message(GString *out, int field, GString *message)
{
	put_varint(out, (uint64_t)field << 3 | 2);
	put_varint(out, message->len);
	g_string_append_len(out, message->str, (gssize)message->len);
	g_string_free(message, true);
	return out;
}

static GString *pair(uint64_t first, uint64_t second)
{
	return with_number(with_number(g_string_new(NULL), 1, first), 2, second);
}

static uint64_t string_of(struct encoder *encoder, const char *raw)
{
	g_autofree char *text = text__printable(raw ?: "");
	void *index;

	if (!g_hash_table_lookup_extended(encoder->strings, text, NULL, &index)) {
		index = GUINT_TO_POINTER(g_hash_table_size(encoder->strings));
		with_message(encoder->out, STRING, g_string_new(text));
		g_hash_table_insert(encoder->strings, g_steal_pointer(&text), index);
	}
	return GPOINTER_TO_UINT(index);
}

/* Each frame is a location with a function of its own; pprof merges them by name. */
static uint64_t location_of(struct encoder *encoder, const struct frame *frame)
{
	uint64_t id = GPOINTER_TO_SIZE(g_hash_table_lookup(encoder->locations, frame));
	g_autofree char *name = id || frame->function ? NULL : profile__frame_name(frame);
	GString *function;

	if (id)
		return id;
	id = g_hash_table_size(encoder->locations) + 1;
	g_hash_table_insert(encoder->locations, (void *)frame, GSIZE_TO_POINTER(id));
	function = pair(id, string_of(encoder, name ?: frame->function));
	with_message(encoder->out, FUNCTION,
	             with_number(function, 4, string_of(encoder, frame->file ?: frame->module)));
	with_message(encoder->out, LOCATION, with_message(pair(id, 1), 4, pair(id, frame->line)));
	return id;
}

static GString *named_pair(struct encoder *encoder, const char *first, const char *second)
{
	uint64_t index = string_of(encoder, first);

	return pair(index, string_of(encoder, second));
}

static void put_sample(struct encoder *encoder, const struct profile_entry *entry)
{
	static const struct frame nobody = {.function = PROFILE_NO_STACK};
	GString *sample = g_string_new(NULL);

	for (size_t i = 0; i < (entry->stack ? entry->stack->depth : 1); i++)
		with_number(sample, 1,
		            location_of(encoder, entry->stack ? entry->stack->frames[i] : &nobody));
	with_number(with_number(sample, 2, entry->blocks), 2, entry->bytes);
	with_message(sample, 3, named_pair(encoder, "resource", entry->resource));
	with_message(sample, 3, named_pair(encoder, "kind", entry->kind));
	if (entry->held_by)
		with_message(sample, 3, named_pair(encoder, "held_by", entry->held_by));
	with_message(encoder->out, SAMPLE, sample);
}

void output__pprof(FILE *out, const struct report *report, const struct output_opts *opts)
{
	g_autoptr(GHashTable) strings =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
			      locations = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) entries = profile__of(report, opts->is_exact);
	g_autoptr(GString) bytes = g_string_new(NULL);
	struct encoder encoder = {bytes, strings, locations};

	string_of(&encoder, "");
	with_message(bytes, SAMPLE_TYPE, named_pair(&encoder, "inuse_objects", "count"));
	with_message(bytes, SAMPLE_TYPE, named_pair(&encoder, "inuse_space", "bytes"));
	with_number(bytes, DEFAULT_SAMPLE_TYPE, string_of(&encoder, "inuse_space"));
	/* One mapping that says that it has its functions, so that pprof looks for no program. */
	with_message(bytes, MAPPING, with_number(pair(1, 0), 7, true));
	array_for_each (struct profile_entry, entry, entries)
		put_sample(&encoder, entry);
	fwrite(bytes->str, 1, bytes->len, out);
}

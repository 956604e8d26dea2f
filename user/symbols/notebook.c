#include "symbols/notebook.h"

#include <string.h>

#include "inspect/python/interpreter.h"
#include "inspect/python/live_target.h"
#include "inspect/python/referents.h"

#define CACHE_BYTES     (256 << 10)
#define MOST_ENTRIES    50000 /* that are searched in one dict */
#define MOST_CELLS      256
#define MOST_CELL_BYTES (32 << 10)
#define MOST_NUMBER     (1 << 30)
#define TEXT_BYTES      512
/* A cell has a frame for each of its lines that allocates, and is not read again for each. */
#define FRESH_S 1.0

#define TYPE_DICT  264
#define INT_DIGITS 24

struct cell {
	uint64_t number;
	char *source; /* or NULL */
	double read_s;
};

static GHashTable *cells; /* by file name */

static void free_cell(void *cell)
{
	g_free(((struct cell *)cell)->source);
	g_free(cell);
}

static bool is_key(struct python *python, uint64_t address, const char *key, uint64_t characters)
{
	char text[TEXT_BYTES];

	return memory__is_pointer(address) && python__word(python, address + 16) == characters &&
	       object__text(python, address, text, sizeof(text)) && !strcmp(text, key);
}

/* Returns 0 if there is no such dict or key. */
static uint64_t value_of(struct python *python, uint64_t address, const char *key)
{
	uint64_t characters = g_utf8_validate(key, -1, NULL) ? g_utf8_strlen(key, -1) : 0;
	struct item batch[ITEM_BATCH];
	struct object dict;
	struct items items;

	if (!object__read_as(python, address, FORM_DICT, &dict) ||
	    !items__of(python, &dict, &items))
		return 0;
	for (size_t count;
	     items.next_slot < MOST_ENTRIES && (count = items__next(python, &items, batch));)
		for (size_t i = 0; i < count; i++)
			if (batch[i].value && is_key(python, batch[i].key, key, characters))
				return batch[i].value;
	return 0;
}

struct search {
	struct python *python;
	const char *name;
	uint64_t found;
};

static void check_attribute(void *context, enum edge edge, uint64_t name, uint64_t address)
{
	struct search *search = context;

	if (edge == EDGE_ATTRIBUTE && object__is_text(search->python, name, search->name))
		search->found = address;
}

/* Of a module, a class or an instance, without those that it inherits. Returns 0 if it has none. */
static uint64_t attribute_of(struct python *python, uint64_t address, const char *name)
{
	struct search search = {python, name, 0};
	struct object object;

	if (!object__read(python, address, &object))
		return 0;
	if (object.type->form == FORM_CLASS)
		return value_of(python, python__word(python, address + TYPE_DICT), name);
	referents__of(python, &object, &(struct referent_visitor){check_attribute, &search, false});
	return search.found ?: value_of(python, referents__namespace(python, &object), name);
}

/* IPython's compiler notes the execution count under each cell's file name. */
static uint64_t read_number(struct python *python, uint64_t modules, const char *file)
{
	static const char *const path[] = {"InteractiveShell", "_instance", "compile",
	                                   "_filename_map"};
	uint64_t at = value_of(python, modules, "IPython.core.interactiveshell");
	struct object number;

	for (size_t i = 0; i < G_N_ELEMENTS(path); i++)
		at = attribute_of(python, at, path[i]);
	/* One positive digit. Since 3.12 their count lies above three flags, of which one is free.
	 */
	if (!object__read(python, value_of(python, at, file), &number) ||
	    strcmp(number.type->name, "int") != 0 ||
	    (python->layout->minor < 12 ? number.size != 1 : (number.size & ~4ULL) != 8))
		return 0;
	return memory__u32(python->memory, number.address + INT_DIGITS) % MOST_NUMBER;
}

/* A line that cannot be read is left empty. */
static void append_lines(struct python *python, struct items *lines, GString *source)
{
	struct item batch[ITEM_BATCH];
	char line[TEXT_BYTES];

	for (size_t count; (count = items__next(python, lines, batch));) {
		for (size_t i = 0; i < count; i++) {
			if (source->len >= MOST_CELL_BYTES)
				return;
			object__text(python, batch[i].value, line, sizeof(line));
			g_string_append_len(source, line, (gssize)strcspn(line, "\r\n"));
			g_string_append_c(source, '\n');
		}
	}
}

/* linecache has (size, time, lines, name) for it. */
static char *read_source(struct python *python, uint64_t modules, const char *file)
{
	uint64_t cache = attribute_of(python, value_of(python, modules, "linecache"), "cache");
	struct object list;
	struct items lines;
	GString *source;

	if (!object__read_as(python, tuple__item(python, value_of(python, cache, file), 2),
	                     FORM_LIST, &list) ||
	    !items__of(python, &list, &lines))
		return NULL;
	source = g_string_new(NULL);
	append_lines(python, &lines, source);
	return g_string_free(source, false);
}

static void read_cell(const struct process *process, const struct python_runtime *runtime,
                      const char *file, struct cell *cell)
{
	struct interpreter interpreter;
	struct live_target live;
	struct python python;

	live_target__init(&live, process);
	live.target.minor = runtime->layout->minor;
	live.target.runtime = runtime->state;
	live.target.pool_bytes = runtime->pool_bytes;
	live_target__open(&live);
	if (python__init(&python, &live.target, CACHE_BYTES) &&
	    interpreter__find(&python, &interpreter)) {
		/* The name is a hash of the text, so a cell that runs again changes only its
		 * number. */
		cell->number = read_number(&python, interpreter.modules.address, file);
		cell->source =
			cell->source ?: read_source(&python, interpreter.modules.address, file);
	}
	python__clear(&python);
	live_target__close(&live);
}

uint64_t notebook__read_cell(const struct process *process, const struct python_runtime *runtime,
                             const char *file)
{
	struct cell *cell;

	cells = cells ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_cell);
	cell = g_hash_table_lookup(cells, file);
	if (cell && now_s() < cell->read_s + FRESH_S)
		return cell->number;
	if (!cell) {
		if (g_hash_table_size(cells) >= MOST_CELLS)
			g_hash_table_remove_all(cells);
		cell = g_new0(struct cell, 1);
		g_hash_table_insert(cells, g_strdup(file), cell);
	}
	if (runtime->layout && runtime->state)
		read_cell(process, runtime, file, cell);
	cell->read_s = now_s();
	return cell->number;
}

const char *notebook__source(const char *file)
{
	const struct cell *cell = cells ? g_hash_table_lookup(cells, file) : NULL;

	return cell ? cell->source : NULL;
}

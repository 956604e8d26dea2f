#include "base/names.h"

#include <string.h>

#define PROCESS_NAMES_BYTES (32 << 20)
/* What the table and malloc add to each name. */
#define ENTRY_BYTES 40

struct names {
	GHashTable *texts;
	size_t left_bytes;
};

struct names *names__new(size_t most_bytes)
{
	return g_memdup2(
		&(struct names){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
	                        most_bytes},
		sizeof(struct names));
}

void names__free(struct names *names)
{
	if (!names)
		return;
	g_hash_table_unref(names->texts);
	g_free(names);
}

const char *names__intern(struct names *names, const char *text)
{
	static struct names *of_process;
	char *copy;

	if (!text)
		return NULL;
	names = names ?: (of_process = of_process ?: names__new(PROCESS_NAMES_BYTES));
	copy = g_hash_table_lookup(names->texts, text);
	if (copy || strlen(text) + ENTRY_BYTES > names->left_bytes)
		return copy;
	names->left_bytes -= strlen(text) + ENTRY_BYTES;
	copy = g_strdup(text);
	g_hash_table_add(names->texts, copy);
	return copy;
}

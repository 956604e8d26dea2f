/* A sample as compressed JSON, and back. One table of fields serves both ways. */
#pragma once

#include <jansson.h>

#include "base/names.h"
#include "model/inspection.h"
#include "record/format.h"

/* Appends each struct stack that the sample names to stacks. */
GBytes *codec__encode(const struct sample *sample, GPtrArray *stacks);
json_t *codec__to_json(const struct sample *sample, GPtrArray *stacks);

/* Returns NULL if there is no such stack. */
typedef const struct stack *(*find_stack_fn)(void *context, int64_t id);
/* Returns NULL unless every value is one that the analysis can take. */
struct sample *codec__decode(const void *data, size_t bytes, find_stack_fn find_stack,
                             void *context);

struct decoder {
	find_stack_fn find_stack;
	void *context;
	struct names *names; /* as for names__intern() */
};

struct sample *codec__from_json(const json_t *root, const struct decoder *decoder);

/* The same for what `memtrace inspect` has found, apart from the children. The caller frees both.
 */
char *codec__encode_inspection(const struct inspection *inspection);
struct inspection *codec__decode_inspection(const char *text, size_t bytes);

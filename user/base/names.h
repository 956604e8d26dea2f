/* Keeps one copy of each name, up to a budget: a job can make up names without end. */
#pragma once

#include "base/base.h"

struct names;

struct names *names__new(size_t most_bytes);
void names__free(struct names *names);

/*
 * Equal texts give equal pointers, valid until the names are freed. Returns NULL for NULL, and for
 * a new text once the budget is spent. With NULL for names, they last as long as this process.
 */
const char *names__intern(struct names *names, const char *text);

/* Reads a recording, which may be damaged, hostile or still being written. */
#pragma once

#include "base/error.h"
#include "record/format.h"

struct recording {
	struct run run;
	GPtrArray *history;
	bool is_damaged; /* some of it could not be read */
	bool is_whole;   /* the history reaches the last sample */
	GHashTable *frames, *stacks;
};

/*
 * Without bounds (-INFINITY and INFINITY) the history is the one that the live run last analysed.
 * The recording must be cleared even if this fails.
 */
int reader__load(const char *path, double from_s, double to_s, struct recording *recording,
                 struct error *error);
/* The same, but it reads every sample, and calls on_sample when the history has taken each. */
int reader__replay(const char *path, double from_s, double to_s, struct recording *recording,
                   void (*on_sample)(void *context), void *context, struct error *error);
void reader__clear(struct recording *recording);

/* A report as bytes per stack, which is what flame graphs and pprof show. */
#pragma once

#include "analysis/report.h"

struct profile_entry {
	char resource[16];
	const char *kind;
	const struct stack *stack; /* NULL if none is known */
	int64_t bytes, blocks;
	const char *held_by; /* raw text, or NULL */
};

/*
 * With is_exact it is what is outstanding. Otherwise it is what the findings and jumps have gained
 * and, where memory has run out, all the rest too.
 */
GArray *profile__of(const struct report *report, bool is_exact);
/* A frame as one printable line, such as "step (train.py:88)". The caller frees it. */
char *profile__frame_name(const struct frame *frame);

#define PROFILE_NO_STACK "no stack is known"

/* Where reports go. */
#pragma once

#include "base/error.h"
#include "report/output.h"

struct format {
	const char *name;
	output_fn *write;
	bool is_line_by_line; /* so a file can take one report after another */
};

/* The text format comes first, and the last has no name. */
extern const struct format formats[];

bool stream__is_recording(const char *path);
/* Fails if the two are one file, which need not exist yet. Either may be NULL. */
int stream__check_apart(const char *path, const char *recording, struct error *error);
/*
 * Without a path it is the fallback. A file that cannot be appended to must be new, and a
 * recording is refused.
 */
int stream__open(const char *path, bool appends, FILE *fallback, FILE **out, struct error *error);
void stream__close(FILE *out);
bool stream__has_colour(FILE *out);
/* Sets the error for a write that has failed with that errno. */
int stream__explain_failure(int code, struct error *error);
int stream__print(FILE *out, const struct format *format, const struct report *report,
                  struct output_opts *opts, struct error *error);

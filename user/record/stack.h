/* A symbolized stack: plain data, with no tie to the process that it came from. */
#pragma once

#include "base/base.h"

struct frame {
	bool is_python;
	/* Each may be NULL. They are the target's bytes, and need text__printable() to be shown. */
	const char *function;
	const char *file;
	const char *module; /* native frames: the path of the ELF file */
	uint64_t address;   /* native frames: within that file */
	int line;           /* 0 if unknown */
};

struct stack {
	uint32_t id;
	bool is_whole; /* it reaches the outermost frame */
	/* The innermost frame in the user's own code, or the next best; NULL only without frames.
	 */
	const struct frame *site;
	const char *site_source; /* the text of that line, or NULL */
	/* Stacks with the same cause make one finding. It is the same in every process and run. */
	uint64_t cause;
	const char *advice; /* or NULL */
	size_t depth;
	const struct frame *frames[]; /* innermost first */
};

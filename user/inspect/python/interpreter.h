/* Finds where a walk starts: the main interpreter's modules, threads and frames. */
#pragma once

#include "inspect/python/objects.h"

struct interpreter {
	struct object modules; /* sys.modules */
	uint64_t first_thread; /* where the head of their list is */
	bool is_collector_off;
};

bool interpreter__find(struct python *python, struct interpreter *interpreter);
/* Both return addresses, as uint64_t. Frames come outermost first. */
GArray *interpreter__threads(struct python *python, const struct interpreter *interpreter);
GArray *interpreter__frames(struct python *python, uint64_t thread);

/* Whether a code object comes from the user's own files. */
bool interpreter__is_user_code(struct python *python, uint64_t code);

/* Everything about code that processes can share: places in modules, frames and whole stacks. */
#pragma once

#include "model/stack.h"
#include "probe_abi.h"
#include "symbols/module.h"

struct catalog;

/* A native call site. It is keyed by file and offset, and named only when a stack needs it. */
struct place {
	struct module *module; /* NULL for code without a file, such as a JIT's */
	uint64_t address;
	struct unwind_rule rule;
	GArray *frames;
};

/* A stack before its native frames are named, which most never need. */
struct trace {
	uint64_t hash; /* equal for equal stacks */
	const char *allocator;
	enum family family;
	bool is_whole, is_side_thread, is_small;
	bool is_borrowed; /* the Python frames are the main thread's */
	size_t native_count, python_count;
	struct trace_step {
		void *what; /* struct place, then the Python ones: struct frame */
		bool is_entry;
	} steps[];
};

struct catalog *catalog__new(void);
void catalog__free(struct catalog *catalog);

struct modules *catalog__modules(const struct catalog *catalog);
struct place *catalog__place(struct catalog *catalog, struct module *module, uint64_t address);
/* Returns the one copy of a frame whose strings are interned. */
struct frame *catalog__frame(struct catalog *catalog, const struct frame *frame);

/* Whether the stack runs through CPython's evaluation loop, and yet has no Python frame. */
bool catalog__lacks_python(const struct stack *stack);

/* A NULL trace, or one too many, gives the stack without frames. Source is read through process. */
const struct stack *catalog__stack(struct catalog *catalog, const struct trace *trace,
                                   const struct process *process);

/* A symbolized stack: plain data, with no tie to the process that it came from. */
#pragma once

#include "model/frame.h"

/* What a stack's frames show about the memory. These are bits, and are stored. */
enum clue {
	CLUE_PROFILER = 1 << 0,
	CLUE_AUTOGRAD = 1 << 1, /* a node of a graph, or what it saves */
	CLUE_FIGURE = 1 << 2,
	CLUE_SHAPE_CACHE = 1 << 3,
	CLUE_TORCH_SEGMENT = 1 << 4, /* a tensor's shared memory */
	CLUE_INTERPRETER = 1 << 5,   /* Python itself touched the page */
	CLUE_POOL = 1 << 6,          /* an allocator takes more, for whoever comes next */
	CLUE_MODEL = 1 << 7,         /* parameters, or an optimizer's state */
	CLUE_BORROWED = 1 << 8,      /* the Python frames are those of the main thread */
	CLUE_SIDE_THREAD = 1 << 9,
	CLUE_TRAINER_EVALUATION = 1 << 10, /* Hugging Face's Trainer gathers predictions */
	CLUE_LIGHTNING_STEP = 1 << 11,     /* a step of training, validation or testing */
	CLUE_LIGHTNING_PREDICTION = 1 << 12,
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
	uint32_t clues;
	size_t depth;
	const struct frame *frames[]; /* innermost first */
};

/* Its native frames were dropped. It stands for many stacks, and tells only their line. */
static inline bool stack__is_bare(const struct stack *stack)
{
	return !stack->is_whole && stack->depth > 1 && stack->frames[1]->is_python;
}

#include "symbols/catalog.h"

#include <string.h>

#include "symbols/arch/x86/cfi.h"
#include "symbols/cause.h"
#include "symbols/source.h"
#include "symbols/symbols.h"

#define MAX_STACKS 136000
#define EVALUATOR  "_PyEval_EvalFrameDefault"

struct catalog {
	struct modules *modules;
	struct symbols *symbols;
	GHashTable *places, *frames;
	GHashTable *stacks;  /* by the trace's hash */
	GHashTable *sources; /* struct frame to its text */
	struct stack *unknown;
};

static guint hash_place(const void *pointer)
{
	const struct place *place = pointer;

	return hash_mix((uintptr_t)place->module, place->address);
}

static gboolean same_place(const void *left, const void *right)
{
	const struct place *a = left, *b = right;

	return a->module == b->module && a->address == b->address;
}

static void free_place(void *pointer)
{
	struct place *place = pointer;

	g_clear_pointer(&place->frames, g_array_unref);
	g_free(place);
}

static guint hash_frame(const void *pointer)
{
	const struct frame *frame = pointer;

	return hash_mix(hash_mix((uintptr_t)frame->file, (uintptr_t)frame->function), frame->line);
}

static gboolean same_frame(const void *left, const void *right)
{
	const struct frame *a = left, *b = right;

	return a->is_python == b->is_python && a->file == b->file && a->function == b->function &&
	       a->line == b->line && a->module == b->module && a->address == b->address;
}

struct catalog *catalog__new(void)
{
	struct catalog *catalog = g_new0(struct catalog, 1);

	catalog->modules = modules__new();
	catalog->symbols = symbols__new();
	catalog->places = g_hash_table_new_full(hash_place, same_place, free_place, NULL);
	catalog->frames = g_hash_table_new_full(hash_frame, same_frame, g_free, NULL);
	catalog->stacks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	catalog->sources = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	catalog->unknown = g_new0(struct stack, 1);
	return catalog;
}

void catalog__free(struct catalog *catalog)
{
	if (!catalog)
		return;
	g_free(catalog->unknown);
	g_hash_table_unref(catalog->sources);
	g_hash_table_unref(catalog->stacks);
	g_hash_table_unref(catalog->frames);
	g_hash_table_unref(catalog->places);
	symbols__free(catalog->symbols);
	modules__free(catalog->modules);
	g_free(catalog);
}

struct modules *catalog__modules(const struct catalog *catalog)
{
	return catalog->modules;
}

struct place *catalog__place(struct catalog *catalog, struct module *module, uint64_t address)
{
	struct place key = {.module = module, .address = module ? address : 0};
	struct place *place = g_hash_table_lookup(catalog->places, &key);

	if (!place) {
		key.rule = cfi__rule(module, address);
		place = g_memdup2(&key, sizeof(key));
		g_hash_table_add(catalog->places, place);
	}
	return place;
}

struct frame *catalog__frame(struct catalog *catalog, const struct frame *frame)
{
	struct frame *copy = g_hash_table_lookup(catalog->frames, frame);

	if (!copy) {
		copy = g_memdup2(frame, sizeof(*frame));
		g_hash_table_add(catalog->frames, copy);
	}
	return copy;
}

static const struct frame *outer_frame(const struct place *place)
{
	return &g_array_index(place->frames, struct frame, place->frames->len - 1);
}

static bool is_named_evaluator(const struct place *place)
{
	return !g_strcmp0(outer_frame(place)->function, EVALUATOR);
}

bool catalog__lacks_python(const struct stack *stack)
{
	bool is_evaluating = false;

	for (size_t i = 0; i < stack->depth; i++) {
		if (stack->frames[i]->is_python)
			return false;
		is_evaluating |= !g_strcmp0(stack->frames[i]->function, EVALUATOR);
	}
	return is_evaluating;
}

/*
 * In a stripped interpreter, the evaluation loop's cold half has no name. It is in the same module,
 * and has the same stack frame.
 */
static bool is_evaluator(const struct place *place, const struct place *named)
{
	if (outer_frame(place)->function || !named)
		return is_named_evaluator(place);
	return place->module == named->module && place->rule.cfa.base == UNWIND_SP &&
	       place->rule.cfa.offset == named->rule.cfa.offset;
}

/* Each run of the evaluation loop is replaced by the Python frames that it is running. */
static void interleave(const struct trace *trace, size_t python_count, GPtrArray *frames)
{
	const struct trace_step *python = trace->steps + trace->native_count;
	const struct trace_step *python_end = python + python_count;
	const struct place *named = NULL;

	for (size_t i = 0; i < trace->native_count && !named; i++)
		if (is_named_evaluator(trace->steps[i].what))
			named = trace->steps[i].what;
	for (size_t i = 0; i < trace->native_count; i++) {
		const struct place *place = trace->steps[i].what;

		if (python < python_end && is_evaluator(place, named)) {
			do
				g_ptr_array_add(frames, python->what);
			while (!python++->is_entry && python < python_end);
		} else {
			array_for_each (struct frame, frame, place->frames)
				g_ptr_array_add(frames, frame);
		}
	}
	/* The native stack was cut short, or is another thread's. */
	for (; python < python_end; python++)
		g_ptr_array_add(frames, python->what);
}

static const char *source_of(struct catalog *catalog, const struct frame *site,
                             const struct process *process)
{
	void *text = NULL;

	if (site && !g_hash_table_lookup_extended(catalog->sources, site, NULL, &text)) {
		text = source__line(process, site->file, site->line);
		g_hash_table_insert(catalog->sources, (void *)site, text);
	}
	return text;
}

static struct stack *build_stack(struct catalog *catalog, const struct trace *trace)
{
	g_autoptr(GPtrArray) frames = g_ptr_array_new();
	struct frame allocator = {.function = symbols__readable_name(trace->allocator)};
	bool is_autograd = false;
	struct stack *stack;

	for (size_t i = 0; i < trace->native_count; i++) {
		struct place *place = trace->steps[i].what;

		if (!place->frames)
			place->frames =
				symbols__frames(catalog->symbols, place->module, place->address);
		is_autograd |= g_str_has_prefix(outer_frame(place)->function ?: "",
		                                "torch::autograd::Engine::thread_");
	}
	g_ptr_array_add(frames, catalog__frame(catalog, &allocator));
	/* Any other thread may have nothing to do with what the main thread is running. */
	interleave(trace, trace->is_borrowed && !is_autograd ? 0 : trace->python_count, frames);

	stack = g_malloc0(sizeof(*stack) + frames->len * sizeof(void *));
	stack->is_whole = trace->is_whole;
	stack->clues = trace->is_borrowed && is_autograd && trace->python_count ? CLUE_BORROWED : 0;
	stack->clues |= trace->is_side_thread ? CLUE_SIDE_THREAD : 0;
	stack->depth = frames->len;
	memcpy(stack->frames, frames->pdata, frames->len * sizeof(void *));
	cause__assign(stack);
	return stack;
}

const struct stack *catalog__stack(struct catalog *catalog, const struct trace *trace,
                                   const struct process *process)
{
	struct stack *stack =
		trace ? g_hash_table_lookup(catalog->stacks, GSIZE_TO_POINTER(trace->hash))
		      : catalog->unknown;

	if (stack || !trace)
		return stack;
	if (g_hash_table_size(catalog->stacks) >=
	    (trace->is_small ? ROOM_FOR_SMALL(MAX_STACKS) : MAX_STACKS))
		return catalog->unknown;
	stack = build_stack(catalog, trace);
	stack->id = g_hash_table_size(catalog->stacks) + 1;
	stack->site_source = source_of(catalog, stack->site, process);
	g_hash_table_insert(catalog->stacks, GSIZE_TO_POINTER(trace->hash), stack);
	return stack;
}

#include "inspect/python/interpreter.h"

#include <string.h>

#include "inspect/python/containers.h"

#define MAX_THREADS    4096
#define MAX_FRAMES     1024
#define FRAME_TRIES    8
#define SEARCHED_BYTES 16384

/* The runtime's own word is preferred, since these structures change between patch releases. */
static uint64_t offset_of(struct python *python, int stated_at, int compiled)
{
	return stated_at ? python__word(python, python->target->runtime + stated_at)
	                 : (uint64_t)compiled;
}

static bool has_module(struct python *python, uint64_t dict, const char *name)
{
	struct object module;

	return object__read_as(python, dict__find(python, dict, name), FORM_MODULE, &module);
}

/* It is recognized by its content, which needs no offset and confirms all that led to it. */
static bool find_modules(struct python *python, uint64_t state, struct object *modules)
{
	for (uint64_t at = state; at < state + SEARCHED_BYTES; at += 8)
		if (object__read_as(python, python__word(python, at), FORM_DICT, modules) &&
		    has_module(python, modules->address, "sys") &&
		    has_module(python, modules->address, "builtins"))
			return true;
	return false;
}

/* The pointer to the main interpreter follows the head of the list of all. */
static uint64_t main_state(struct python *python)
{
	const struct object_layout *layout = python->layout;
	uint64_t head = python->target->runtime +
	                offset_of(python, layout->debug_interpreters, layout->runtime_interpreters);

	return python__word(python, head + 8);
}

bool interpreter__find(struct python *python, struct interpreter *interpreter)
{
	const struct object_layout *layout = python->layout;
	uint64_t state = main_state(python), gc;

	if (!memory__is_pointer(state) || !find_modules(python, state, &interpreter->modules))
		return false;
	interpreter->first_thread =
		state + offset_of(python, layout->debug_threads, layout->interpreter_threads);
	gc = (layout->minor == 8 ? python->target->runtime : state) +
	     offset_of(python, layout->debug_gc_state, layout->gc_state);
	interpreter->is_collector_off = !memory__u32(python->memory, gc + layout->gc_enabled);
	return true;
}

/* What the cache has of a running thread is long out of date. */
static uint64_t word_now(struct python *python, uint64_t address)
{
	uint64_t word;

	memory__read_uncached(python->memory, address, &word, sizeof(word));
	return word;
}

/* The lists change while they are read, so one may loop or lead anywhere. */
static GArray *follow_list(struct python *python, uint64_t address, int next, size_t most)
{
	GArray *list = array_of(uint64_t);

	for (; memory__is_pointer(address) && list->len < most;
	     address = word_now(python, address + next))
		g_array_prepend_val(list, address);
	return list;
}

GArray *interpreter__threads(struct python *python, const struct interpreter *interpreter)
{
	return follow_list(python, python__word(python, interpreter->first_thread),
	                   python->layout->thread_next, MAX_THREADS);
}

static GArray *follow_frames(struct python *python, uint64_t thread)
{
	const struct object_layout *layout = python->layout;
	uint64_t frame = word_now(python, thread + layout->thread_frame);

	if (layout->minor == 11 || layout->minor == 12)
		frame = word_now(python, frame + layout->cframe_frame);
	return follow_list(python, frame, layout->frame_previous, MAX_FRAMES);
}

/* A frame that returns under the reading breaks the chain. Whole ones end in the same frame. */
GArray *interpreter__frames(struct python *python, uint64_t thread)
{
	GArray *longest = follow_frames(python, thread);

	for (int i = 1; i < FRAME_TRIES; i++) {
		g_autoptr(GArray) frames = follow_frames(python, thread);
		bool is_whole =
			frames->len && longest->len &&
			g_array_index(frames, uint64_t, 0) == g_array_index(longest, uint64_t, 0);

		if (frames->len > longest->len) {
			g_array_unref(longest);
			longest = g_array_ref(frames);
		}
		if (is_whole)
			break;
	}
	return longest;
}

bool interpreter__is_user_code(struct python *python, uint64_t code)
{
	char file[512];

	return object__text(python, python__word(python, code + python->layout->code_filename),
	                    file, sizeof(file)) &&
	       !python->target->is_library(file);
}

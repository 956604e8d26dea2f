#include "stack/cause.h"

#include <string.h>

#include "base/text.h"
#include "probe_abi.h"

/* What is known about memory that is allocated under a native function. The first match counts. */
static const struct holder {
	const char *function;
	/* The library itself keeps the memory, so the many lines that it sees make one finding. */
	bool spans_lines;
	const char *advice;
} holders[] = {
	{"torch::profiler::", true,
         "The PyTorch profiler keeps every event until it is stopped. Give it a schedule, or "
         "profile a few steps only."},
};

static bool contains_any(const char *text, const char *const *parts)
{
	for (; text && *parts; parts++)
		if (strstr(text, *parts))
			return true;
	return false;
}

static bool is_system_path(const char *path)
{
	static const char *const prefixes[] = {"/usr/lib", "/usr/local/lib", "/usr/include/",
	                                       "/lib/",    "/lib64/",        "["};

	for (size_t i = 0; path && i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(path, prefixes[i]))
			return true;
	return false;
}

bool cause__is_library(const struct frame *frame)
{
	static const char *const installed[] = {
		"/site-packages/", "/dist-packages/", "/lib/python3",  "/lib64/python3",
		"/libpython3",     "/libc.so",        "/libstdc++.so", NULL};

	if (frame->is_python)
		return !frame->file || frame->file[0] == '<' ||
		       contains_any(frame->file, installed);
	return !frame->module || is_system_path(frame->module) ||
	       contains_any(frame->module, installed) ||
	       (frame->file && strstr(frame->file, "/include/c++/"));
}

static bool is_runtime(const struct frame *frame)
{
	static const char *const runtimes[] = {"/libc.so", "/libc-2.", "/libstdc++.so", "/ld-linux",
	                                       NULL};

	if (frame->is_python)
		return !frame->file ||
		       (!strstr(frame->file, "-packages/") && strcmp(frame->file, "<string>") != 0);
	return !frame->module || contains_any(frame->module, runtimes);
}

/* A Python line comes before any native one, and the user's code before a package's. */
static int blame_rank(const struct frame *frame)
{
	int rank = !cause__is_library(frame) ? 2 : !is_runtime(frame);

	return frame->is_python && frame->file ? 3 + rank : rank;
}

static const struct frame *find_site(const struct stack *stack)
{
	const struct frame *site = NULL;

	/* The innermost frame is the allocator's. */
	for (size_t i = stack->depth > 1; i < stack->depth; i++) {
		const struct frame *frame = stack->frames[i];

		/* Code that could not be read may have been the user's, so its callers are not
		 * blamed. */
		if (frame->is_python && !frame->file)
			return frame;
		if (!site || blame_rank(frame) > blame_rank(site))
			site = frame;
		if (site->is_python && !cause__is_library(site))
			break;
	}
	return site;
}

static const struct holder *find_holder(const struct stack *stack)
{
	for (const struct holder *holder = holders; holder < holders + G_N_ELEMENTS(holders);
	     holder++)
		for (size_t i = 0; i < stack->depth && !stack->frames[i]->is_python; i++)
			if (stack->frames[i]->function &&
			    strstr(stack->frames[i]->function, holder->function))
				return holder;
	return NULL;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
	for (; text && *text; text++)
		hash = hash_mix(hash, (uint8_t)*text);
	return hash_mix(hash, 0x100);
}

void cause__assign(struct stack *stack)
{
	const struct holder *holder = find_holder(stack);
	const struct frame *site = find_site(stack);

	stack->site = site;
	stack->advice = holder ? holder->advice : NULL;
	if (holder && holder->spans_lines) {
		stack->cause = hash_text(0, holder->function);
	} else if (site) {
		/* Without the folder, which differs between machines and runs. */
		stack->cause = hash_text(0, text__basename(site->file ?: site->module ?: ""));
		stack->cause = hash_text(stack->cause, site->function);
		stack->cause =
			hash_mix(stack->cause, site->file ? (uint64_t)site->line : site->address);
	}
}

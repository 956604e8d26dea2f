#include "report/stack_text.h"

#include <string.h>

#include "base/text.h"

#define NATIVE_SHOWN     4
#define PHASES_SHOWN     3
#define CALLERS_SHOWN    12
#define MAX_NATIVE_WIDTH 44

/* The library functions that tell which phase of a job this is. */
static const struct {
	const char *file, *function;
} phases[] = {
	{"/transformers/trainer.py", "evaluation_loop"},
	{"/transformers/trainer.py", "prediction_loop"},
	{"/transformers/trainer.py", "prediction_step"},
	{"/transformers/trainer.py", "training_step"},
	{"/transformers/trainer.py", "create_optimizer"},
	{"/transformers/trainer.py", "_save_checkpoint"},
	{"/transformers/trainer.py", "_load_from_checkpoint"},
	{"/transformers/modeling_utils.py", "from_pretrained"},
	{"/transformers/generation/utils.py", "generate"},
	{"/datasets/arrow_dataset.py", "map"},
	{"/trainer/trainer.py", "_run_sanity_check"},
	{"/trainer/trainer.py", "save_checkpoint"},
	{"/strategies/strategy.py", "training_step"},
	{"/loops/evaluation_loop.py", "_evaluation_step"},
	{"/loops/evaluation_loop.py", "on_run_end"},
	{"/loops/prediction_loop.py", "_predict_step"},
	{"/torch/_tensor.py", "backward"},
	{"/torch/optim/", "step"},
	{"/torch/serialization.py", "load"},
	{"/torch/serialization.py", "save"},
	{"/torch/utils/data/dataloader.py", "__next__"},
	{"/torch/utils/data/_utils/worker.py", "_worker_loop"},
	{"/torch/utils/data/_utils/pin_memory.py", "_pin_memory_loop"},
	{"/torch/_dynamo/convert_frame.py", "_compile"},
};

static void print_text(FILE *out, const char *raw)
{
	g_autofree char *printable = text__printable(raw);

	fputs(printable, out);
}

/* Template arguments can fill a screen. */
static char *short_name(const char *function)
{
	GString *name = g_string_new(NULL);
	bool is_qualified = false;
	int depth = 0;

	for (const char *at = function; *at; at++) {
		bool is_operator = g_str_has_suffix(name->str, "operator") ||
		                   g_str_has_suffix(name->str, "operator<");

		/* Rust names a method <Type as Trait>::method. */
		if (*at == '<' && at == function)
			is_qualified = true;
		else if (is_qualified && !depth && g_str_has_prefix(at, " as "))
			depth++, is_qualified = false;
		else if (is_qualified && !depth && *at == '>')
			is_qualified = false;
		else if (g_str_has_prefix(at, "::<"))
			at++;
		else if (*at == '<' && !is_operator)
			depth++;
		else if (*at == '>' && depth)
			depth--;
		else if (g_str_has_prefix(at, "(anonymous namespace)::"))
			at += strlen("(anonymous namespace)::") - 1;
		else if (!depth)
			g_string_append_c(name, *at);
	}
	for (const char *scope; name->len > MAX_NATIVE_WIDTH && (scope = strstr(name->str, "::")) &&
	                        strstr(scope + 2, "::");)
		g_string_erase(name, 0, scope + 2 - name->str);
	return g_string_free(name, false);
}

static void print_place(FILE *out, const struct frame *frame)
{
	g_autofree char *name = frame->function ? short_name(frame->function) : NULL;
	g_autofree char *location = frame__location(frame);

	print_text(out, location);
	if (name) {
		fputs(" in ", out);
		print_text(out, frame->is_python ? frame->function : name);
	}
	if (frame->file && frame->module && frame__is_library(frame)) {
		fputs(" (", out);
		print_text(out, text__basename(frame->module));
		fputc(')', out);
	}
}

static void print_line(FILE *out, const char *lead, const struct frame *frame)
{
	fprintf(out, "       %s", lead);
	print_place(out, frame);
	fputc('\n', out);
}

static bool tells_phase(const struct frame *frame)
{
	for (size_t i = 0; frame->is_python && frame->file && i < G_N_ELEMENTS(phases); i++)
		if (!g_strcmp0(frame->function, phases[i].function) &&
		    strstr(frame->file, phases[i].file))
			return true;
	return false;
}

/* From the site inwards, or from the top where the site is a library's too. */
static void print_library(FILE *out, const struct stack *stack, size_t site)
{
	size_t end = frame__is_library(stack->site) ? stack->depth : site, innermost = 0;
	int shown = 0, others = 0;

	while (innermost < site && !stack->frames[innermost]->is_python)
		innermost++;
	for (size_t i = end; i-- > innermost + 1;) {
		if (i != site && shown < PHASES_SHOWN && tells_phase(stack->frames[i])) {
			print_line(out, i > site ? "within " : "", stack->frames[i]);
			shown++;
		} else {
			others += i < site && stack->frames[i]->is_python;
		}
	}
	if (innermost == site)
		return;
	fputs("       ", out);
	print_place(out, stack->frames[innermost]);
	if (others)
		fprintf(out, "   ... %d more library frame%s", others, others > 1 ? "s" : "");
	fputc('\n', out);
}

static bool is_worth_showing(const struct frame *frame)
{
	static const char *const plumbing[] = {"std::",
	                                       "core::",
	                                       "alloc::alloc::",
	                                       "alloc::raw_vec::",
	                                       "<alloc::alloc::",
	                                       "<alloc::raw_vec::",
	                                       "__rustc::",
	                                       "__rdl_",
	                                       "__rust_",
	                                       "__gnu_cxx::",
	                                       "_int_",
	                                       "_mid_",
	                                       "sysmalloc",
	                                       "__GI_",
	                                       "__libc_",
	                                       "c10::intrusive_ptr",
	                                       "c10::make_intrusive",
	                                       "c10::impl::",
	                                       "c10::Dispatcher::",
	                                       "_PyObject_Make",
	                                       "PyObject_Vectorcall"};

	for (size_t i = 0; frame->function && i < G_N_ELEMENTS(plumbing); i++)
		if (g_str_has_prefix(frame->function, plumbing[i]))
			return false;
	return frame->function;
}

static void print_native(FILE *out, const struct stack *stack, size_t site)
{
	const struct frame *shown[NATIVE_SHOWN];
	size_t count = 0;

	for (size_t i = 0; i < MAX(site, 1) && count < NATIVE_SHOWN && !stack->frames[i]->is_python;
	     i++)
		if (is_worth_showing(stack->frames[i]))
			shown[count++] = stack->frames[i];
	if (!count && stack->is_whole)
		return;
	fputs("       ", out);
	while (count--) {
		g_autofree char *name = short_name(shown[count]->function);

		print_text(out, name);
		fputs(count ? " > " : "", out);
	}
	fputs(stack->is_whole ? "\n" : "   (outer frames are missing)\n", out);
}

static size_t site_index(const struct stack *stack)
{
	size_t site = 0;

	while (stack->frames[site] != stack->site)
		site++;
	return site;
}

char *stack_text__place(const struct frame *frame)
{
	char *text = NULL;
	size_t bytes;
	FILE *out = open_memstream(&text, &bytes);

	if (!out)
		return g_strdup("");
	print_place(out, frame);
	fclose(out);
	return text;
}

/* Returns false if there is none. What follows is dim. */
static bool print_site(FILE *out, const struct stack *stack, bool has_colour)
{
	if (!stack || !stack->site) {
		fputs("     no stack is known\n", out);
		return false;
	}
	fprintf(out, "     %s", STYLE(has_colour, "1;36"));
	print_place(out, stack->site);
	fputs(STYLE(has_colour, "0"), out);
	if (stack->site_source) {
		fputs("      ", out);
		print_text(out, stack->site_source);
	}
	fprintf(out, "\n%s", STYLE(has_colour, "2"));
	/* Code from a string, such as that of `python -c`, may be anyone's. */
	if (frame__is_library(stack->site) &&
	    (stack->site->file ? stack->site->file[0] != '<' : !!stack->site->module))
		fputs("       in a library; none of your own code was seen on this stack\n", out);
	if (stack->clues & CLUE_BORROWED)
		fputs("       in an autograd thread; the line is what the main thread was "
		      "running\n",
		      out);
	return true;
}

void stack_text__print(FILE *out, const struct stack *stack, bool has_colour)
{
	if (!print_site(out, stack, has_colour))
		return;
	print_library(out, stack, site_index(stack));
	print_native(out, stack, site_index(stack));
	fputs(STYLE(has_colour, "0"), out);
}

void stack_text__print_all(FILE *out, const struct stack *stack)
{
	size_t callers = 0;

	stack_text__print(out, stack, false);
	if (!stack || !stack->site)
		return;
	for (size_t i = site_index(stack) + 1; i < stack->depth; i++) {
		const struct frame *frame = stack->frames[i];

		if (frame->is_python == stack->site->is_python &&
		    (!frame__is_library(frame) ||
		     (tells_phase(frame) && !frame__is_library(stack->site))) &&
		    callers++ < CALLERS_SHOWN)
			print_line(out, "called from ", frame);
	}
	if (callers > CALLERS_SHOWN)
		fprintf(out, "       ... %zu more callers; --stack shows every frame\n",
		        callers - CALLERS_SHOWN);
}

void stack_text__print_frames(FILE *out, const struct stack *stack, bool has_colour)
{
	if (!print_site(out, stack, has_colour))
		return;
	fputs("       every frame, innermost first; * marks your own code\n", out);
	for (size_t i = 0; i < stack->depth; i++) {
		const struct frame *frame = stack->frames[i];
		bool is_own = !frame__is_library(frame);

		fputs(is_own ? STYLE(has_colour, "0") : STYLE(has_colour, "2"), out);
		/* The allocator has only a name. */
		if (!i && frame->function && !frame->module && !frame->file) {
			fputs("         ", out);
			print_text(out, frame->function);
			fputc('\n', out);
		} else {
			print_line(out, is_own ? "* " : "  ", frame);
		}
	}
	fputs(stack->is_whole ? "" : "         (outer frames are missing)\n", out);
	fputs(STYLE(has_colour, "0"), out);
}

void stack_text__show(FILE *out, const struct stack *stack, const struct output_opts *opts)
{
	(opts->shows_every_frame ? stack_text__print_frames : stack_text__print)(out, stack,
	                                                                         opts->has_colour);
}

#include "report/stack_text.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define NATIVE_SHOWN      4
#define MOST_FRAMES_SHOWN 24
#define MAX_NATIVE_WIDTH  44

static void print_text(FILE *out, const char *raw)
{
	g_autofree char *printable = text__printable(raw);

	fputs(printable, out);
}

/* Template arguments can fill a screen. */
static char *short_name(const char *function)
{
	GString *name = g_string_new(NULL);
	int depth = 0;

	for (const char *at = function; *at; at++) {
		bool is_operator = g_str_has_suffix(name->str, "operator") ||
		                   g_str_has_suffix(name->str, "operator<");

		if (*at == '<' && !is_operator)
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

	if (frame->file) {
		print_text(out, text__basename(frame->file));
		if (frame->line)
			fprintf(out, ":%d", frame->line);
	} else if (frame->module) {
		print_text(out, text__basename(frame->module));
		fprintf(out, "+0x%" PRIx64, frame->address);
	} else {
		fputs(frame->is_python ? "Python code that could not be read"
		                       : "code without a file",
		      out);
	}
	if (name) {
		fputs(" in ", out);
		print_text(out, frame->is_python ? frame->function : name);
	}
}

static void print_library(FILE *out, const struct stack *stack, size_t site)
{
	const struct frame *innermost = NULL;
	int others = -1;

	for (size_t i = 0; i < site; i++) {
		if (stack->frames[i]->is_python) {
			innermost = innermost ?: stack->frames[i];
			others++;
		}
	}
	if (!innermost)
		return;
	fputs("       ", out);
	print_place(out, innermost);
	if (others)
		fprintf(out, "   ... %d more library frame%s", others, others > 1 ? "s" : "");
	fputc('\n', out);
}

static bool is_worth_showing(const struct frame *frame)
{
	static const char *const plumbing[] = {"std::",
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
	fputs("       ", out);
	while (count--) {
		g_autofree char *name = short_name(shown[count]->function);

		print_text(out, name);
		fputs(count ? " > " : "", out);
	}
	fputs(stack->is_whole ? "\n" : "   (outer frames are missing)\n", out);
}

void stack_text__print(FILE *out, const struct stack *stack, bool has_colour)
{
	size_t site = 0;

	if (!stack || !stack->site) {
		fputs("     no stack is known\n", out);
		return;
	}
	while (stack->frames[site] != stack->site)
		site++;
	fprintf(out, "     %s", STYLE(has_colour, "1;36"));
	print_place(out, stack->site);
	fputs(STYLE(has_colour, "0"), out);
	if (stack->site_source) {
		fputs("      ", out);
		print_text(out, stack->site_source);
	}
	fprintf(out, "\n%s", STYLE(has_colour, "2"));
	print_library(out, stack, site);
	print_native(out, stack, site);
	if (stack->clues & CLUE_BORROWED)
		fputs("       in an autograd thread; the line is what the main thread was "
		      "running\n",
		      out);
	fputs(STYLE(has_colour, "0"), out);
}

void stack_text__print_all(FILE *out, const struct stack *stack)
{
	size_t shown = 0, left_out = 0;

	for (size_t i = 1; i < stack->depth; i++) {
		if (stack->frames[i]->is_python ? shown >= MOST_FRAMES_SHOWN
		                                : i > MOST_FRAMES_SHOWN / 3) {
			left_out++;
			continue;
		}
		fputs("     ", out);
		print_place(out, stack->frames[i]);
		if (stack->frames[i] == stack->site && stack->site_source) {
			fputs("      ", out);
			print_text(out, stack->site_source);
		}
		fputc('\n', out);
		shown++;
	}
	if (left_out)
		fprintf(out, "     ... %zu more frames; --json has them all\n", left_out);
}

/* One line for each stack, outermost frame first, as flamegraph.pl and speedscope read it. */
#include <inttypes.h>

#include "base/text.h"
#include "report/output.h"
#include "report/profile.h"

/* Takes the name over. */
static void print_frame(FILE *out, const char *prefix, char *printable)
{
	g_autoptr(GString) name = g_string_new(printable);

	g_string_replace(name, ";", "\\x3b", 0);
	fprintf(out, ";%s%s", prefix, name->str);
	g_free(printable);
}

void output__folded(FILE *out, const struct report *report, const struct output_opts *opts)
{
	g_autoptr(GArray) entries = profile__of(report, opts->is_exact);

	array_for_each (struct profile_entry, entry, entries) {
		fprintf(out, "%s;%s", entry->resource, entry->kind);
		if (entry->held_by)
			print_frame(out, "kept by ", text__printable(entry->held_by));
		fputs(entry->stack ? "" : ";" PROFILE_NO_STACK, out);
		for (size_t i = entry->stack ? entry->stack->depth : 0; i--;)
			print_frame(out, "", profile__frame_name(entry->stack->frames[i]));
		fprintf(out, " %" PRId64 "\n", entry->bytes);
	}
}

/* One line for each stack, outermost frame first, as flamegraph.pl and speedscope read it. */
#include <inttypes.h>

#include "report/output.h"
#include "report/profile.h"

void output__folded(FILE *out, const struct report *report, const struct output_opts *opts)
{
	g_autoptr(GArray) entries = profile__of(report, opts->is_exact);

	array_for_each (struct profile_entry, entry, entries) {
		fprintf(out, "%s;%s%s", entry->resource, entry->kind,
		        entry->stack ? "" : ";" PROFILE_NO_STACK);
		for (size_t i = entry->stack ? entry->stack->depth : 0; i--;) {
			g_autofree char *printable = profile__frame_name(entry->stack->frames[i]);
			g_autoptr(GString) name = g_string_new(printable);

			g_string_replace(name, ";", "\\x3b", 0);
			fprintf(out, ";%s", name->str);
		}
		fprintf(out, " %" PRId64 "\n", entry->bytes);
	}
}

#include "report/comparison_output.h"

#include <string.h>

#include "report/comparison_table.h"
#include "report/json_fields.h"
#include "report/paragraph.h"
#include "report/stack_text.h"

static const char *style_of(const char *word, bool has_colour)
{
	if (g_strv_contains((const char *[]){"fixed", "better", "gone", "smaller", NULL}, word))
		return STYLE(has_colour, "1;32");
	if (g_strv_contains((const char *[]){"worse", "new", "larger", NULL}, word))
		return STYLE(has_colour, "1;31");
	return STYLE(has_colour, "1");
}

static void print_section(FILE *out, const struct comparison_section *section, bool has_colour)
{
	fprintf(out, "\n%s%-10s%s %14s %14s\n", STYLE(has_colour, "1"), section->title,
	        STYLE(has_colour, "0"), "before", "after");
	array_for_each (struct comparison_row, row, section->rows) {
		fprintf(out, "  %s%-8s%s %14s %14s   %s\n", style_of(row->change, has_colour),
		        row->change, STYLE(has_colour, "0"), row->before, row->after, row->label);
		if (row->detail)
			fprintf(out, "%45s%s%s%s\n", "", STYLE(has_colour, "2"), row->detail,
			        STYLE(has_colour, "0"));
	}
	if (section->left_out)
		fprintf(out, "  %d more; --top shows them\n", section->left_out);
}

void comparison_output__text(FILE *out, const json_t *comparison,
                             const struct comparison_opts *opts)
{
	g_autoptr(GArray) sections = comparison_table__of(comparison, opts->top);
	g_autofree char *before = comparison_table__caption(comparison, "before"),
			*after = comparison_table__caption(comparison, "after");
	const char *outcome = json__text(comparison, "outcome");

	fprintf(out, "%s%s%s\n", style_of(outcome, opts->has_colour), outcome,
	        STYLE(opts->has_colour, "0"));
	paragraph__print(out, 2, json__text(comparison, "summary"));
	fprintf(out, "\nbefore  %s\nafter   %s\n", before, after);
	array_for_each (struct comparison_section, section, sections)
		print_section(out, section, opts->has_colour);
}

void comparison_output__json(FILE *out, const json_t *comparison,
                             const struct comparison_opts *opts)
{
	(void)opts;
	json_dumpf(comparison, out, JSON_COMPACT | JSON_REAL_PRECISION(12));
	fputc('\n', out);
}

/* The report for people: the answer first, then the evidence. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "report/output.h"
#include "report/stack_text.h"

#define WIDTH 100

static void print_wrapped(FILE *out, int indent, const char *raw)
{
	g_autofree char *printable = text__printable(raw);
	const char *at = printable;

	while (*at) {
		size_t length = strcspn(at, " ");

		while (at[length] && indent + length + 1 + strcspn(at + length + 1, " ") <= WIDTH)
			length += 1 + strcspn(at + length + 1, " ");
		fprintf(out, "%*s%.*s\n", indent, "", (int)length, at);
		at += length + (at[length] != 0);
	}
}

static double explained_per_s(const struct report *report)
{
	return report->host.growth_bytes_per_s - report->host.unexplained_bytes_per_s;
}

/* A small leak can be sure while resident memory is still only noise. */
static bool is_hidden_in_noise(const struct report *report)
{
	return report->findings->len && !report->host.is_rising;
}

static void print_headline(FILE *out, const struct report *report, bool has_colour)
{
	const struct resource *host = &report->host;
	g_autofree char *name = text__printable(report->latest->name);
	unsigned others = report->latest->processes->len - 1;

	fprintf(out, "%s (pid %d", name, report->latest->pid);
	if (others)
		fprintf(out, " and %u more", others);
	fprintf(out, ")   %s", units__bytes((double)host->used_bytes).text);
	if (host->limit.bytes)
		fprintf(out, " of %s", units__bytes((double)host->limit.bytes).text);
	if (report->verdict == VERDICT_GROWING)
		fprintf(out, "   %sgrowing %s/s", STYLE(has_colour, "1;31"),
		        units__bytes(is_hidden_in_noise(report) ? explained_per_s(report)
		                                                : host->growth_bytes_per_s)
		                .text);
	else if (report->verdict == VERDICT_STEADY)
		fprintf(out, "   %ssteady", STYLE(has_colour, "1;32"));
	else
		fprintf(out, "   %sundecided", STYLE(has_colour, "1;33"));
	fprintf(out, "%s %s %s", STYLE(has_colour, "0"),
	        report->verdict == VERDICT_UNDECIDED ? "after" : "over",
	        units__duration(report->observed_s).text);
	if (host->seconds_to_limit)
		fprintf(out, "   limit in about %s", units__duration(host->seconds_to_limit).text);
	fputc('\n', out);
	if (report->waiting_for)
		print_wrapped(out, 2, report->waiting_for);
}

static void print_evidence(FILE *out, const struct report *report, const struct finding *finding)
{
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "%s%s since the attach", finding->is_estimated ? "About " : "",
	                units__bytes(finding->bytes).text);
	if (finding->stack)
		g_string_append_printf(line,
		                       finding->kind == KIND_LIVE ? ", in blocks of %s"
		                                                  : ", pinned by blocks of %s",
		                       units__bytes(finding->block_bytes).text);
	if (finding->stack_count > 1)
		g_string_append_printf(line, " (the heaviest of %zu stacks)", finding->stack_count);
	for (size_t i = 0; report->latest->processes->len > 1 && i < finding->pids->len; i++)
		g_string_append_printf(line, i ? ", %d" : "; pid %d",
		                       g_array_index(finding->pids, int, i));
	print_wrapped(out, 5, g_string_append_c(line, '.')->str);
	if (finding->advice)
		print_wrapped(out, 5, finding->advice);
}

static void print_findings(FILE *out, const struct report *report, const struct output_opts *opts)
{
	static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	double whole_per_s = fmax(explained_per_s(report),
	                          is_hidden_in_noise(report) ? 0 : report->host.growth_bytes_per_s);
	double hidden_per_s = 0;
	int number = 0;

	array_for_each (struct finding, finding, report->findings) {
		if (++number > opts->top) {
			hidden_per_s += finding->bytes_per_s;
			continue;
		}
		fprintf(out, "\n%3d  %s%s %s   +%s/s%s   %.0f%%   ", number,
		        STYLE(opts->has_colour, "1"), kind_names[finding->kind],
		        space_names[finding->space], units__bytes(finding->bytes_per_s).text,
		        STYLE(opts->has_colour, "0"), 100 * finding->bytes_per_s / whole_per_s);
		for (int i = 0; i < SPARK_POINTS; i++)
			fputs(bars[lround(finding->spark[i] * 7)], out);
		fputs(finding->is_estimated ? "   estimated\n" : "\n", out);
		stack_text__print(out, finding->stack, opts->has_colour);
		print_evidence(out, report, finding);
	}
	if (number > opts->top)
		fprintf(out, "\n  %d more, +%s/s together; --top shows them\n", number - opts->top,
		        units__bytes(hidden_per_s).text);
}

static void print_outstanding(FILE *out, const struct report *report,
                              const struct output_opts *opts)
{
	g_autoptr(GArray) all = report__outstanding(report);

	fprintf(out, "\n  Allocated since the attach and not released: %u stack%s\n", all->len,
	        all->len == 1 ? "" : "s");
	for (int i = 0; i < (int)all->len && i < opts->top; i++) {
		const struct outstanding *one = &g_array_index(all, struct outstanding, i);

		fprintf(out, "\n%3d  %" PRId64 " bytes in %" PRId64 " block%s, pid %d\n", i + 1,
		        one->bytes, one->count, one->count == 1 ? "" : "s", one->pid);
		stack_text__print(out, one->stack, opts->has_colour);
	}
}

static void print_footer(FILE *out, const struct report *report)
{
	const struct expenses *expenses = &report->latest->expenses;
	double unexplained = report->host.unexplained_bytes_per_s;

	fputs(report->findings->len ? "\n  " : "  ", out);
	if (report->observed_s >= 1)
		fprintf(out, "%s %s%s/s     ",
		        report->verdict == VERDICT_GROWING ? "unexplained" : "drift",
		        unexplained > -0.5 ? "+" : "", units__bytes(unexplained).text);
	fprintf(out, "overhead about %.2f s in %s     ", expenses->lost_s,
	        units__duration(expenses->running_s).text);
	if (expenses->dropped[DROP_BLOCKS] || expenses->dropped[DROP_STACKS] ||
	    expenses->untraced_processes)
		fprintf(out, "dropped %" PRIu64 " blocks, %" PRIu64 " stacks, %u processes\n",
		        expenses->dropped[DROP_BLOCKS], expenses->dropped[DROP_STACKS],
		        expenses->untraced_processes);
	else
		fputs("dropped nothing\n", out);
	ptr_array_for_each (char, note, report->notes)
		print_wrapped(out, 2, note);
}

void output__text(FILE *out, const struct report *report, const struct output_opts *opts)
{
	if (opts->is_final)
		fprintf(out, "Final report after %s (%s)\n", units__duration(opts->elapsed_s).text,
		        opts->ending);
	print_headline(out, report, opts->has_colour);
	print_findings(out, report, opts);
	print_footer(out, report);
	if (opts->is_final && opts->is_exact)
		print_outstanding(out, report, opts);
	if (!opts->is_final)
		fputc('\n', out);
}

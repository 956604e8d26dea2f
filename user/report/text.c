/* The report for people: the answer first, then the evidence. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "report/death_summary.h"
#include "report/output.h"
#include "report/stack_text.h"

#define WIDTH     100
#define MOST_PIDS 8
/* A rank stands out with this many times the mean of the others. */
#define STANDING_OUT 3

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

static double explained_per_s(const struct resource *resource)
{
	return resource->growth_bytes_per_s - resource->unexplained_bytes_per_s;
}

static void print_resource(FILE *out, const struct report *report, const struct resource *resource,
                           bool has_colour)
{
	bool is_undecided = report->verdict == VERDICT_UNDECIDED;

	fprintf(out, "   %s", units__bytes((double)resource->used_bytes).text);
	if (resource->limit.bytes && resource->limit.kind != LIMIT_TMPFS)
		fprintf(out, " of %s", units__bytes((double)resource->limit.bytes).text);
	if (resource->is_growing)
		fprintf(out, "   %sgrowing %s/s%s over %s", STYLE(has_colour, "1;31"),
		        units__bytes(resource__bytes_per_s(resource)).text, STYLE(has_colour, "0"),
		        units__duration(resource->span_s).text);
	else if (report->verdict == VERDICT_GROWING)
		fputs("   not growing", out);
	else
		fprintf(out, "   %s%s%s %s %s",
		        is_undecided ? STYLE(has_colour, "1;33") : STYLE(has_colour, "1;32"),
		        verdict_names[report->verdict], STYLE(has_colour, "0"),
		        is_undecided ? "after" : "over", units__duration(report->observed_s).text);
	if (resource->seconds_to_limit)
		fprintf(out, "   limit in about %s",
		        units__duration(resource->seconds_to_limit).text);
	fputc('\n', out);
}

static void print_headline(FILE *out, const struct report *report, bool has_colour)
{
	g_autofree char *name = text__printable(report->latest->name);
	unsigned others = report->latest->processes->len - 1;

	fprintf(out, "%s (pid %d", name, report->latest->pid);
	if (others)
		fprintf(out, " and %u more", others);
	fputs(report->resources->len > 1 ? ")\n" : ")", out);
	array_for_each (struct resource, resource, report->resources) {
		if (report->resources->len > 1)
			fprintf(out, "  %-5s", resource->name);
		print_resource(out, report, resource, has_colour);
	}
	if (report->waiting_for)
		print_wrapped(out, 2, report->waiting_for);
}

static int count_ranks(const struct report *report)
{
	g_autoptr(GHashTable) ranks = g_hash_table_new(NULL, NULL);

	array_for_each (struct process_sample, process, report->latest->processes)
		if (process->rank >= 0)
			g_hash_table_add(ranks, GINT_TO_POINTER(process->rank));
	return (int)g_hash_table_size(ranks);
}

static void add_processes(GString *line, const struct report *report, const struct finding *finding)
{
	const struct part *parts = (struct part *)finding->parts->data;
	double rank_per_s = 0, all_per_s = 0;
	int ranks = count_ranks(report);

	for (size_t i = 0; i < finding->parts->len; i++) {
		if (i < MOST_PIDS)
			g_string_append_printf(line, i ? ", %d" : "; pid %d", parts[i].pid);
		all_per_s += parts[i].bytes_per_s;
		rank_per_s += parts[i].rank == parts[0].rank ? parts[i].bytes_per_s : 0;
	}
	if (finding->parts->len > MOST_PIDS)
		g_string_append_printf(line, " and %u more", finding->parts->len - MOST_PIDS);
	/* On a GPU of its own, every rank is the only one. */
	if (finding->gpu < 0 && ranks > 1 && parts[0].rank >= 0 &&
	    rank_per_s > STANDING_OUT * (all_per_s - rank_per_s) / (ranks - 1))
		g_string_append_printf(line,
		                       ". Rank %d stands out, with %.0f%% of it among %d ranks",
		                       parts[0].rank, 100 * rank_per_s / all_per_s, ranks);
}

static void print_evidence(FILE *out, const struct report *report, const struct finding *finding)
{
	g_autoptr(GString) line = g_string_new(NULL);
	const char *unit = ", in blocks of %s";

	if (finding->kind == KIND_RETAINED)
		unit = finding->gpu < 0 ? ", pinned by blocks of %s" : ", in segments of %s";
	g_string_printf(line, "%s%s since the attach", finding->is_estimated ? "About " : "",
	                units__bytes(finding->bytes).text);
	if (finding->block_bytes)
		g_string_append_printf(line, unit, units__bytes(finding->block_bytes).text);
	if (finding->weights->len > 1)
		g_string_append_printf(line, " (the heaviest of %u stacks)", finding->weights->len);
	if (finding->room_bytes)
		g_string_append_printf(line, "; it will stop about %s higher",
		                       units__bytes(finding->room_bytes).text);
	if (report->latest->processes->len > 1)
		add_processes(line, report, finding);
	print_wrapped(out, 5, g_string_append_c(line, '.')->str);
	if (finding->advice)
		print_wrapped(out, 5, finding->advice);
}

static void print_finding(FILE *out, const struct report *report, const struct finding *finding,
                          bool has_colour)
{
	static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	const struct resource *resource = report__resource(report, finding->gpu);
	bool is_cache = finding->kind == KIND_FILE_CACHE;

	fprintf(out, "%s%s", STYLE(has_colour, "1"), kind_names[finding->kind]);
	if (!is_cache)
		fprintf(out, " %s", space_names[finding->space]);
	if (report->resources->len > 1)
		fprintf(out, " on %s", resource->name);
	fprintf(out, "   +%s/s%s   ", units__bytes(finding->bytes_per_s).text,
	        STYLE(has_colour, "0"));
	if (!is_cache)
		fprintf(out, "%.0f%%   ",
		        100 * finding->bytes_per_s /
		                fmax(explained_per_s(resource), resource__bytes_per_s(resource)));
	for (int i = 0; i < SPARK_POINTS; i++)
		fputs(bars[CLAMP(lround(finding->spark[i] * 7), 0, 7)], out);
	fputs(finding->is_estimated ? "   estimated\n" : "\n", out);
	if (is_cache)
		print_wrapped(out, 5, finding->file ?: "no single file stands out");
	else
		stack_text__print(out, finding->stack, has_colour);
	print_evidence(out, report, finding);
}

static void print_findings(FILE *out, const struct report *report, const struct output_opts *opts)
{
	double hidden_per_s = 0;
	int number = 0;

	array_for_each (struct finding, finding, report->findings) {
		if (++number > opts->top) {
			hidden_per_s += finding->bytes_per_s;
			continue;
		}
		fprintf(out, "\n%3d  ", number);
		print_finding(out, report, finding, opts->has_colour);
	}
	if (number > opts->top)
		fprintf(out, "\n  %d more, +%s/s together; --top shows them\n", number - opts->top,
		        units__bytes(hidden_per_s).text);
}

static void print_holders(FILE *out, const GArray *holders, const struct output_opts *opts)
{
	for (int i = 0; i < (int)holders->len && i < opts->top; i++) {
		const struct outstanding *one = &g_array_index(holders, struct outstanding, i);

		if (one->count)
			fprintf(out, "\n%3d  %" PRId64 " bytes in %" PRId64 " block%s", i + 1,
			        one->bytes, one->count, one->count == 1 ? "" : "s");
		else
			fprintf(out, "\n%3d  about %s", i + 1,
			        units__bytes((double)one->bytes).text);
		fprintf(out, ", %s", space_names[one->space]);
		if (one->gpu >= 0)
			fprintf(out, " on gpu:%d", one->gpu);
		fprintf(out, ", pid %d\n", one->pid);
		stack_text__print(out, one->stack, opts->has_colour);
	}
}

static void print_outstanding(FILE *out, const struct report *report,
                              const struct output_opts *opts)
{
	g_autoptr(GArray) all = report__outstanding(report);

	fprintf(out, "\n  Allocated since the attach and not released: %u stack%s\n", all->len,
	        all->len == 1 ? "" : "s");
	print_holders(out, all, opts);
}

static void print_failure(FILE *out, const struct report *report, const struct output_opts *opts)
{
	const struct failure *failure = &report->latest->failure;
	const struct gpu_sample *gpu = sample__gpu(report->latest, failure->gpu);
	g_autoptr(GArray) holders = report__holders(report, failure->gpu);
	int64_t others = gpu && gpu->is_independent
	                         ? gpu->limit.bytes - gpu->limit.room_bytes - gpu->used_bytes
	                         : 0;

	fprintf(out, "%sgpu:%d ran out of memory%s %s after the attach: pid %d asked for %s\n",
	        STYLE(opts->has_colour, "1;31"), failure->gpu, STYLE(opts->has_colour, "0"),
	        units__duration(failure->at_s).text, failure->pid,
	        failure->bytes ? units__bytes((double)failure->bytes).text : "more");
	stack_text__print(out, failure->stack, opts->has_colour);
	if (failure->reserved_bytes)
		fprintf(out, "  Its tensors held %s, and PyTorch's cache %s more.\n",
		        units__bytes((double)failure->allocated_bytes).text,
		        units__bytes((double)(failure->reserved_bytes - failure->allocated_bytes))
		                .text);
	if (others > 0)
		fprintf(out, "  Other processes and the driver hold %s.\n",
		        units__bytes((double)others).text);
	fputs(holders->len ? "  Held since the attach; the rest is older or transient, and has no "
	                     "stack:\n"
	                   : "  What is held is from before the attach or transient, and has no "
	                     "stack.\n",
	      out);
	print_holders(out, holders, opts);
	fputc('\n', out);
}

static void print_death_stack(FILE *out, const struct death *death)
{
	if (!death->stack || !death->stack->depth)
		return;
	fputs(death->refused_bytes ? "  It had asked in:\n" : "  It died in:\n", out);
	stack_text__print_all(out, death->stack);
}

static void print_death(FILE *out, const struct report *report, bool has_colour)
{
	g_autofree char *summary = death_summary__of(report);

	fputs(STYLE(has_colour, "1"), out);
	print_wrapped(out, 0, summary);
	fputs(STYLE(has_colour, "0"), out);
	if (report->cause != CAUSE_GROWTH)
		print_death_stack(out, report->death);
	fputc('\n', out);
}

static void print_footer(FILE *out, const struct report *report)
{
	const struct expenses *expenses = &report->latest->expenses;

	fputs(report->findings->len ? "\n  " : "  ", out);
	if (report->observed_s >= 1) {
		fputs(report->verdict == VERDICT_GROWING ? "unexplained" : "drift", out);
		array_for_each (struct resource, resource, report->resources) {
			double rest = resource->unexplained_bytes_per_s;

			if (report->resources->len > 1)
				fprintf(out, "%s %s", resource->gpu < 0 ? "" : ",", resource->name);
			fprintf(out, " %s%s/s", rest > -0.5 ? "+" : "", units__bytes(rest).text);
		}
		fputs("     ", out);
	}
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
	if (report->cause)
		print_death(out, report, opts->has_colour);
	if (output__shows_failure(report, opts))
		print_failure(out, report, opts);
	print_headline(out, report, opts->has_colour);
	print_findings(out, report, opts);
	print_footer(out, report);
	if (opts->dropped_reports)
		fprintf(out, "  Earlier reports that could not be delivered: %" PRIu64 ".\n",
		        opts->dropped_reports);
	/* After slow growth, where the job happened to be says less than the findings. */
	if (report->cause == CAUSE_GROWTH)
		print_death_stack(out, report->death);
	if (opts->is_final && opts->is_exact)
		print_outstanding(out, report, opts);
	if (!opts->is_final)
		fputc('\n', out);
}

#include "report/peaks_text.h"

#include "analysis/jump_blame.h"
#include "base/text.h"
#include "base/units.h"
#include "report/holder_output.h"
#include "report/paragraph.h"
#include "report/stack_text.h"

static void print_near_miss(FILE *out, const struct resource *resource,
                            const struct output_opts *opts)
{
	const struct peak *peak = &resource->peak;
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "%s: %s after the attach, ",
	                peak->high.is_upper_bound ? "Possible near miss" : "Near miss",
	                units__duration(peak->high.at_s).text);
	if (resource->gpu >= 0)
		g_string_append_printf(text, "%s", "with PyTorch's cache if it has one, ");
	g_string_append_printf(text, "%s peaked at %s%s, with %s left of %s.",
	                       resource->gpu < 0 ? "memory" : resource->name,
	                       peak->high.is_upper_bound ? "up to " : "",
	                       units__bytes((double)peak->high.bytes).text,
	                       units__bytes((double)peak->room_bytes).text,
	                       units__bytes((double)peak->limit_bytes).text);
	if (peak->high.is_upper_bound)
		g_string_append(text,
		                " That counts any files that it had mapped, which are harmless.");
	fprintf(out, "\n%s", STYLE(opts->has_colour, "1;33"));
	paragraph__print(out, 2, text->str);
	fputs(STYLE(opts->has_colour, "0"), out);
	if (peak->high.stack)
		stack_text__show(out, peak->high.stack, opts);
}

void peaks_text__print_near_misses(FILE *out, const struct report *report,
                                   const struct output_opts *opts)
{
	array_for_each (struct resource, resource, report->resources)
		if (resource->peak.is_near_miss)
			print_near_miss(out, resource, opts);
}

/* The latest one of the series for which a walk has found it, or NULL. */
static const struct holder *holder_of(const struct report *report, const struct jump *jump)
{
	const struct holder *holder = NULL;

	array_for_each (struct jump, other, report->latest->jumps)
		if (other->holder.path && jump_blame__are_related(jump, other))
			holder = &other->holder;
	return holder;
}

static void print_pattern(FILE *out, const struct listed_jump *listed)
{
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "It has done so %d times, about every %s, for %s in all.",
	                listed->count, units__duration(listed->period_s).text,
	                units__bytes((double)listed->series_bytes).text);
	if (listed->more_fit >= 1)
		g_string_append_printf(text,
		                       " At this size %.0f more will fit, which takes about %s.",
		                       listed->more_fit,
		                       units__duration(listed->more_fit * listed->period_s).text);
	else if (listed->more_fit >= 0)
		g_string_append(text, " The next one will not fit.");
	paragraph__print(out, 5, text->str);
}

static void print_jump(FILE *out, const struct report *report, const struct listed_jump *listed,
                       const struct output_opts *opts)
{
	const struct jump *jump = listed->jump;
	const struct holder *holder = holder_of(report, jump);
	g_autofree char *place =
		jump->stack && jump->stack->site ? stack_text__place(jump->stack->site) : NULL;

	fprintf(out, "\n  %sjump  +%s%s", STYLE(opts->has_colour, "1"),
	        units__bytes((double)jump->bytes).text, STYLE(opts->has_colour, "0"));
	if (jump->gpu >= 0)
		fprintf(out, " on gpu:%d", jump->gpu);
	if (report->latest->processes->len > 1)
		fprintf(out, " in pid %d", jump->pid);
	if (place && report__finding_of_jump(report, jump))
		fprintf(out, " at %s", place);
	fprintf(out, "   %s after the attach, and it has stayed\n",
	        units__duration(jump->at_s).text);
	if (holder) {
		g_autofree char *raw = holder_output__extent(holder),
				*extent = text__printable(raw),
				*path = text__printable(holder->path);

		fprintf(out, "     kept by  %s%s%s   %s\n", STYLE(opts->has_colour, "1;35"), path,
		        STYLE(opts->has_colour, "0"), extent);
	}
	if (jump->stack && !report__finding_of_jump(report, jump))
		stack_text__show(out, jump->stack, opts);
	if (listed->count > 1)
		print_pattern(out, listed);
}

bool peaks_text__print_jumps(FILE *out, const struct report *report, const struct output_opts *opts)
{
	int printed = 0;

	array_for_each (struct listed_jump, listed, report->jumps) {
		if (printed < opts->top && listed->jump == listed->latest &&
		    (listed->count > 1 || !report__finding_of_jump(report, listed->jump))) {
			print_jump(out, report, listed, opts);
			printed++;
		}
	}
	return printed;
}

void peaks_text__print_peaks(FILE *out, const struct report *report, const struct output_opts *opts)
{
	array_for_each (struct resource, resource, report->resources) {
		const struct peak *peak = &resource->peak;
		const struct stack *stack = peak->high.stack;
		g_autofree char *place =
			stack && stack->site ? stack_text__place(stack->site) : NULL;

		fprintf(out, "  %s%speak %s%s", report->resources->len > 1 ? resource->name : "",
		        report->resources->len > 1 ? " " : "",
		        peak->high.is_upper_bound ? "up to " : "",
		        units__bytes((double)peak->high.bytes).text);
		if (peak->limit_bytes)
			fprintf(out, ", with %s left", units__bytes((double)peak->room_bytes).text);
		fprintf(out, "%s%s\n", place ? ", at " : "", place ?: "");
		if (place && opts->shows_every_frame && !peak->is_near_miss)
			stack_text__show(out, stack, opts);
	}
}

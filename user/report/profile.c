#include "report/profile.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"

static void add(GArray *entries, int gpu, enum kind kind, const struct stack *stack, int64_t bytes,
                int64_t blocks)
{
	struct profile_entry entry = {
		"host", kind_names[kind], stack && stack->depth ? stack : NULL,
		bytes,  blocks,           NULL};

	if (gpu >= 0)
		g_snprintf(entry.resource, sizeof(entry.resource), "gpu:%d", gpu);
	if (bytes > 0 || blocks > 0)
		g_array_append_val(entries, entry);
}

/* The parts are rounded so that they add up to the finding. */
static void add_finding(GArray *entries, const struct finding *finding)
{
	size_t first = entries->len;
	int64_t given = 0;
	double sum = 0;

	array_for_each (struct weight, weight, finding->weights) {
		sum += weight->bytes;
		add(entries, finding->gpu, finding->kind, weight->stack, llround(sum) - given,
		    finding->kind == KIND_RETAINED ? 0 : llround(weight->blocks));
		given = llround(sum);
	}
	add(entries, finding->gpu, finding->kind, NULL, llround(finding->bytes) - given, 0);
	for (size_t i = first; finding->held_by && i < entries->len; i++)
		g_array_index(entries, struct profile_entry, i).held_by = finding->held_by->path;
}

GArray *profile__of(const struct report *report, bool is_exact)
{
	g_autoptr(GArray) outstanding = report__outstanding(report);
	GArray *entries = array_of(struct profile_entry);

	array_for_each (struct outstanding, one, outstanding)
		if (is_exact)
			add(entries, one->gpu, KIND_LIVE, one->stack, one->bytes, one->count);
	array_for_each (struct finding, finding, report->findings)
		if (!is_exact && finding->kind != KIND_FILE_CACHE)
			add_finding(entries, finding);
	return entries;
}

char *profile__frame_name(const struct frame *frame)
{
	g_autoptr(GString) name = g_string_new(frame->function);

	if (!frame->function && frame->module)
		g_string_printf(name, "%s+0x%" PRIx64, text__basename(frame->module),
		                frame->address);
	else if (!frame->function)
		g_string_assign(name, "unknown");
	if (frame->file)
		g_string_append_printf(name, frame->line ? " (%s:%d)" : " (%s)",
		                       text__basename(frame->file), frame->line);
	return text__printable(name->str);
}

/* One report as one line of JSON. docs/json.md describes the fields. */
#include <jansson.h>
#include <math.h>

#include "base/text.h"
#include "report/output.h"

#define SCHEMA 1

static json_t *text(const char *raw)
{
	g_autofree char *printable = raw ? text__printable(raw) : NULL;

	return printable ? json_string(printable) : json_null();
}

static json_t *whole(double number)
{
	return json_integer(llround(number));
}

static json_t *rounded(double number, double steps)
{
	return json_real(round(number * steps) / steps);
}

static json_t *place_of(const struct frame *frame)
{
	json_t *object = json_pack("{so}", "function", text(frame->function));

	if (frame->file)
		json_object_set_new(object, "file", text(frame->file));
	if (frame->line)
		json_object_set_new(object, "line", json_integer(frame->line));
	if (frame->module) {
		json_object_set_new(object, "module", text(text__basename(frame->module)));
		json_object_set_new(object, "address", json_integer((json_int_t)frame->address));
	}
	return object;
}

static void add_stack(json_t *object, const struct stack *stack)
{
	json_t *frames = json_array(),
	       *site = stack && stack->site ? place_of(stack->site) : json_null();

	if (stack && stack->site_source)
		json_object_set_new(site, "source", text(stack->site_source));
	for (size_t i = 0; stack && i < stack->depth; i++) {
		json_t *frame = json_pack("{ss}", "lang",
		                          stack->frames[i]->is_python ? "python" : "native");

		json_object_update_new(frame, place_of(stack->frames[i]));
		json_array_append_new(frames, frame);
	}
	json_object_set_new(object, "site", site);
	json_object_set_new(object, "frames", frames);
}

static json_t *finding_of(const struct finding *finding, const struct resource *resource)
{
	json_t *pids = json_array(), *object;

	array_for_each (int, pid, finding->pids)
		json_array_append_new(pids, json_integer(*pid));
	/* clang-format off */
	object = json_pack("{so ss ss ss so so so sb sI so so so}",
		"id", json_sprintf("%08x", finding->id),
		"resource", resource->name,
		"kind", kind_names[finding->kind],
		"space", space_names[finding->space],
		"pids", pids,
		"bytes", whole(finding->bytes),
		"bytes_per_s", whole(finding->bytes_per_s),
		"estimated", finding->is_estimated,
		"stacks", (json_int_t)finding->stack_count,
		"whole_stack_share", rounded(finding->whole_stack_share, 1e4),
		"block_bytes", finding->stack ? whole(finding->block_bytes) : json_null(),
		"advice", text(finding->advice));
	/* clang-format on */
	add_stack(object, finding->stack);
	return object;
}

static json_t *resource_of(const struct resource *resource)
{
	const struct limit *limit = &resource->limit;

	/* clang-format off */
	return json_pack("{ss sI so so so so so}",
		"name", resource->name,
		"used_bytes", (json_int_t)resource->used_bytes,
		"limit_bytes", limit->bytes ? json_integer(limit->bytes) : json_null(),
		"limit_kind", text(!limit->bytes ? NULL : limit->is_cgroup ? "cgroup" : "machine"),
		"seconds_to_limit", resource->seconds_to_limit ? whole(resource->seconds_to_limit) : json_null(),
		"growth_bytes_per_s", whole(resource->growth_bytes_per_s),
		"unexplained_bytes_per_s", whole(resource->unexplained_bytes_per_s));
	/* clang-format on */
}

static json_t *outstanding_of(const struct report *report)
{
	g_autoptr(GArray) all = report__outstanding(report);
	json_t *array = json_array();

	array_for_each (struct outstanding, one, all) {
		json_t *object = json_pack("{si sI sI sb}", "pid", one->pid, "bytes",
		                           (json_int_t)one->bytes, "count", (json_int_t)one->count,
		                           "whole_stack", one->stack->is_whole);

		add_stack(object, one->stack);
		json_array_append_new(array, object);
	}
	return array;
}

void output__json(FILE *out, const struct report *report, const struct output_opts *opts)
{
	const struct expenses *expenses = &report->latest->expenses;
	json_t *findings = json_array(), *notes = json_array(), *pids = json_array(), *root;

	array_for_each (struct finding, finding, report->findings)
		json_array_append_new(findings, finding_of(finding, &report->host));
	ptr_array_for_each (char, note, report->notes)
		json_array_append_new(notes, text(note));
	array_for_each (struct process_sample, process, report->latest->processes)
		json_array_append_new(pids, json_integer(process->pid));
	/* clang-format off */
	root = json_pack("{si sb so ss so so s{so si so} s[o] so s{so so si ss} s{sI sI si} so}",
		"schema", SCHEMA,
		"final", opts->is_final,
		"elapsed_s", rounded(opts->elapsed_s, 10),
		"verdict", verdict_names[report->verdict],
		"observed_s", rounded(report->observed_s, 10),
		"waiting_for", text(report->waiting_for),
		"job", "name", text(report->latest->name), "pid", report->latest->pid, "pids", pids,
		"resources", resource_of(&report->host),
		"findings", findings,
		"overhead", "lost_s", rounded(expenses->lost_s, 1e3),
			"running_s", rounded(expenses->running_s, 1e3),
			"windows", (int)expenses->windows,
			"links", opts->links,
		"dropped", "blocks", (json_int_t)expenses->dropped[DROP_BLOCKS],
			"stacks", (json_int_t)expenses->dropped[DROP_STACKS],
			"processes", (int)expenses->untraced_processes,
		"notes", notes);
	/* clang-format on */
	if (opts->is_final)
		json_object_set_new(root, "ending", text(opts->ending));
	if (opts->is_final && opts->is_exact)
		json_object_set_new(root, "outstanding", outstanding_of(report));
	json_dumpf(root, out, JSON_COMPACT | JSON_REAL_PRECISION(12));
	fputc('\n', out);
	json_decref(root);
}

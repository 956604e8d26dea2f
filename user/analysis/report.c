#include "analysis/report.h"

const char *const verdict_names[] = {"undecided", "steady", "growing"};
const char *const kind_names[] = {"live", "retained"};
const char *const space_names[] = {"heap", "mapping"};

static void clear_finding(void *finding)
{
	g_array_unref(((struct finding *)finding)->pids);
}

struct report *report__new(const struct sample *latest)
{
	struct report *report = g_new0(struct report, 1);

	report->latest = latest;
	report->findings = array_of(struct finding);
	g_array_set_clear_func(report->findings, clear_finding);
	report->notes = g_ptr_array_new_with_free_func(g_free);
	report->wishes = array_of(struct wish);
	return report;
}

void report__free(struct report *report)
{
	if (!report)
		return;
	g_array_unref(report->wishes);
	g_ptr_array_unref(report->notes);
	g_array_unref(report->findings);
	g_free(report->waiting_for);
	g_free(report);
}

static int compare_outstanding(const void *left, const void *right)
{
	const struct outstanding *a = left, *b = right;

	return COMPARE(b->bytes, a->bytes) ?: COMPARE(a->stack->id, b->stack->id);
}

GArray *report__outstanding(const struct report *report)
{
	GArray *all = array_of(struct outstanding);

	array_for_each (struct process_sample, process, report->latest->processes) {
		g_autoptr(GArray) by_stack = g_array_copy(process->tracked);

		array_for_each (struct holding, holding, by_stack)
			holding->size_class = 0;
		holdings__normalize(by_stack);
		array_for_each (struct holding, holding, by_stack) {
			struct outstanding one = {process->pid, holding->stack, holding->bytes,
			                          holding->count};

			g_array_append_val(all, one);
		}
	}
	g_array_sort(all, compare_outstanding);
	return all;
}

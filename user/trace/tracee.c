#include "trace/tracee.h"

#include "trace/survivors.h"
#include "trace/tracked.h"

static void refresh(struct tracee *tracee)
{
	const struct python_runtime *python;

	maps__free(tracee->maps);
	tracee->maps = maps__read(tracee->process);
	python = resolver__python(tracee->resolver, tracee->maps);
	tracee->has_unknown_python = python->is_present && !python->layout;
	if (python->layout)
		probes__shared(tracee->probes)->python = python->layout->offsets;
	probes__refresh(tracee->probes, catalog__modules(tracee->toolkit->catalog), tracee->maps);
}

struct tracee *tracee__new(struct toolkit *toolkit, struct process *process, bool is_exact)
{
	struct probes *probes = probes__new(toolkit->kernel, &toolkit->prices, process);
	struct tracee *tracee;

	if (!probes) {
		process__free(process);
		return NULL;
	}
	tracee = g_new0(struct tracee, 1);
	tracee->toolkit = toolkit;
	tracee->process = process;
	tracee->probes = probes;
	tracee->resolver = resolver__new(toolkit->catalog, process, kernel__teach, toolkit->kernel);
	tracee->census = census__new(process);
	tracee->survivors = array_of(struct survivor);
	refresh(tracee);
	tracee->collector = collector__new(process, probes, tracee->resolver, is_exact);
	return tracee;
}

void tracee__free(struct tracee *tracee)
{
	if (!tracee)
		return;
	collector__free(tracee->collector);
	probes__free(tracee->probes);
	g_clear_pointer(&tracee->roll, g_array_unref);
	maps__free(tracee->maps);
	census__free(tracee->census);
	g_array_unref(tracee->survivors);
	resolver__free(tracee->resolver);
	process__free(tracee->process);
	g_free(tracee);
}

void tracee__begin_census(struct tracee *tracee)
{
	refresh(tracee);
	collector__apply(tracee->collector);
	g_clear_pointer(&tracee->roll, g_array_unref);
	tracee->roll = survivors__roll(tracee->survivors);
	census__begin(tracee->census, tracee->maps, tracee->roll);
}

void tracee__describe(struct tracee *tracee, struct sample *sample)
{
	struct process_sample *out =
		sample__add_process(sample, tracee->process->pid, tracee->process->generation);
	struct tracked_source tracked = {
		.process = tracee->process,
		.probes = tracee->probes,
		.resolver = tracee->resolver,
		.census = tracee->census,
		.has_heap = collector__stays_on(tracee->collector, FAMILY_HEAP),
		.has_mappings = collector__stays_on(tracee->collector, FAMILY_MAPPING),
	};
	const char *trouble = probes__trouble(tracee->probes);

	if (tracee->roll && census__is_done(tracee->census)) {
		out->heap = g_memdup2(census__counts(tracee->census), sizeof(*out->heap));
		survivors__check(tracee->survivors, tracee->roll, tracee->process, tracee->maps);
		g_clear_pointer(&tracee->roll, g_array_unref);
	}
	tracked__to_holdings(&tracked, out->tracked);
	survivors__to_holdings(tracee->survivors, tracee->process, out->survivors);
	if (!trouble && tracee->has_unknown_python)
		trouble = "Its Python is not CPython 3.8 to 3.14 with a GIL, so stacks have native "
			  "frames only.";
	out->trouble = g_intern_string(trouble);
}

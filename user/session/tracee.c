#include "session/tracee.h"

#include "session/survivors.h"
#include "session/tracked.h"
#include "symbols/environment.h"

/* An import loads libraries by the hundred, and following them may take this part of a CPU. */
#define LOADER_DUTY 0.1
/* Those of one stack. */
#define MOST_MEMORY_COPIES (4 * MAX_PYTHON_FRAMES)

static bool has(const struct tracee *tracee, function_set set)
{
	return probes__available(tracee->probes) & set;
}

static void read_environment(struct tracee *tracee, const struct maps *maps)
{
	struct modules *modules = catalog__modules(tracee->code->catalog);
	g_autofree char *rank = environment__get(modules, tracee->process, maps, "RANK"),
			*visible = NULL;
	gint64 number;

	tracee->rank = rank && g_ascii_string_to_signed(rank, 10, 0, INT32_MAX, &number, NULL)
	                       ? (int)number
	                       : -1;
	if (tracee->is_resting)
		tracee->has_gpu_driver = sites__has_gpu_driver(maps);
	if (!tracee->has_gpu_driver && !has(tracee, functions__of_family(FAMILY_CUDA)))
		return;
	nvml__load(&tracee->tracer->nvml);
	visible = environment__get(modules, tracee->process, maps, "CUDA_VISIBLE_DEVICES");
	gpus__set_visible(&tracee->gpus, visible);
}

static void find_python(struct tracee *tracee, const struct maps *maps)
{
	const struct python_runtime *python = resolver__python(tracee->resolver, maps);

	tracee->has_unknown_python = python->is_present && !python->layout;
	tracee->space.pool_bytes = python->pool_bytes;
	if (python->layout)
		probes__shared(tracee->probes)->python = python->layout->offsets;
}

static void place_probes(struct tracee *tracee)
{
	find_python(tracee, tracee->space.maps);
	probes__refresh(tracee->probes, tracee->code->sites, tracee->space.maps);
}

static void look_at_code(struct tracee *tracee)
{
	const struct maps *code = resolver__maps(tracee->resolver);

	find_python(tracee, code);
	read_environment(tracee, code);
}

struct tracee *tracee__new(struct tracer *tracer, const struct code *code,
                           const struct process *process)
{
	struct probes *probes = probes__new(tracer->kernel, &tracer->prices, process);
	struct tracee *tracee;

	if (!probes)
		return NULL;
	tracee = g_new0(struct tracee, 1);
	tracee->tracer = tracer;
	tracee->code = code;
	tracee->process = process;
	tracee->probes = probes;
	tracee->resolver = resolver__new(code->catalog, process, kernel__teach, tracer->kernel);
	tracee->memory_copies = g_ptr_array_new_with_free_func(g_free);
	tracee->survivors = array_of(struct survivor);
	gpus__init(&tracee->gpus, process, &tracer->nvml, probes__shared(probes));
	tracee__rest(tracee);
	look_at_code(tracee);
	return tracee;
}

void tracee__wake(struct tracee *tracee, bool is_exact)
{
	tracee->is_resting = false;
	address_space__init(&tracee->space, tracee->process);
	place_probes(tracee);
	read_environment(tracee, tracee->space.maps);
	collector__free(tracee->collector);
	tracee->collector =
		collector__new(&tracee->space, tracee->probes, tracee->resolver, is_exact);
}

void tracee__rest(struct tracee *tracee)
{
	tracee->is_resting = true;
	collector__free(tracee->collector);
	tracee->collector = collector__new_idle(tracee->probes, tracee->resolver);
	g_clear_pointer(&tracee->block_checks, g_array_unref);
	g_array_set_size(tracee->survivors, 0);
	address_space__clear(&tracee->space);
}

void tracee__note_new_code(struct tracee *tracee)
{
	if (!tracee->is_resting)
		return;
	tracee->layout = ++probes__shared(tracee->probes)->layout;
	resolver__refresh(tracee->resolver);
	look_at_code(tracee);
}

void tracee__free(struct tracee *tracee)
{
	if (!tracee)
		return;
	collector__free(tracee->collector);
	probes__free(tracee->probes);
	g_clear_pointer(&tracee->block_checks, g_array_unref);
	address_space__clear(&tracee->space);
	g_ptr_array_unref(tracee->memory_copies);
	g_array_unref(tracee->survivors);
	resolver__free(tracee->resolver);
	g_free(tracee);
}

void tracee__on_memory_copy(const struct tracee *tracee, const struct memory_copy *copy)
{
	if (tracee->memory_copies->len >= MOST_MEMORY_COPIES)
		g_ptr_array_remove_index(tracee->memory_copies, 0);
	g_ptr_array_add(tracee->memory_copies, g_memdup2(copy, sizeof(*copy)));
}

/* The process may live on and reuse those addresses, so copies serve their own stack only. */
bool tracee__on_stack(const struct tracee *tracee, const struct stack_event *event)
{
	if (event->family != FAMILY_RARE)
		return collector__on_stack(tracee->collector, event);
	ptr_array_for_each (struct memory_copy, copy, tracee->memory_copies)
		process__keep(tracee->process, copy->address, copy->data,
		              MIN(copy->bytes, sizeof(copy->data)));
	collector__on_stack(tracee->collector, event);
	process__forget_kept(tracee->process);
	g_ptr_array_set_size(tracee->memory_copies, 0);
	return false;
}

static void refresh(struct tracee *tracee)
{
	uint32_t layout = probes__shared(tracee->probes)->layout;

	if (layout != tracee->layout)
		resolver__refresh(tracee->resolver);
	tracee->layout = layout;
	address_space__refresh(&tracee->space);
	place_probes(tracee);
	collector__apply(tracee->collector);
	read_environment(tracee, tracee->space.maps);
}

void tracee__follow_loader(struct tracee *tracee)
{
	double start_s = now_s(), start_cpu_s;

	if (tracee->layout == probes__shared(tracee->probes)->layout ||
	    start_s < tracee->layout_due_s)
		return;
	start_cpu_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	refresh(tracee);
	tracee->layout_due_s =
		start_s + MIN((clock_s(CLOCK_THREAD_CPUTIME_ID) - start_cpu_s) / LOADER_DUTY, 0.2);
}

unsigned tracee__want(struct tracee *tracee, const bool wanted[ACCOUNTS])
{
	bool own[ACCOUNTS];

	for (size_t i = 0; i < ACCOUNTS; i++)
		own[i] = wanted[gpus__translate(&tracee->gpus, i)];
	return collector__want(tracee->collector, own);
}

bool tracee__take_failure(struct tracee *tracee, struct failure *failure)
{
	return gpus__take_failure(&tracee->gpus, tracee->resolver,
	                          has(tracee, functions__with_action(CALL_OUT_OF_MEMORY)), failure);
}

void tracee__begin_census(struct tracee *tracee)
{
	refresh(tracee);
	g_clear_pointer(&tracee->block_checks, g_array_unref);
	tracee->block_checks = survivors__block_checks(tracee->survivors);
	census__begin(tracee->space.census, tracee->space.maps, tracee->space.pool_bytes,
	              tracee->block_checks);
}

static const char *blind_spot_of(const struct tracee *tracee)
{
	if (!tracee->is_resting && probes__blind_spot(tracee->probes))
		return probes__blind_spot(tracee->probes);
	if (tracee->has_unknown_python)
		return "Its Python is not CPython 3.8 to 3.14 with a GIL, so stacks have native "
		       "frames only.";
	if (tracee->gpus.is_guessing)
		return "A thread chose its GPU unseen, so its CUDA calls may be shown "
		       "under the wrong one.";
	return NULL;
}

void tracee__describe(struct tracee *tracee, GHashTable *own_bytes, struct process_sample *out,
                      struct sample *sample)
{
	struct tracked_source tracked = {&tracee->space, tracee->probes, tracee->resolver,
	                                 tracee->collector, own_bytes};

	if (tracee->block_checks && census__is_done(tracee->space.census)) {
		out->heap = census__counts(tracee->space.census);
		survivors__check(tracee->survivors, tracee->block_checks, &tracee->space);
		g_clear_pointer(&tracee->block_checks, g_array_unref);
	}
	if (!tracee->is_resting)
		tracked__to_usages(&tracked, out->tracked);
	survivors__to_usages(tracee->survivors, out->survivors);
	gpus__describe(&tracee->gpus, tracee->collector, out, sample);
	stack_usages__normalize(out->tracked);
	stack_usages__normalize(out->survivors);
	out->rank = tracee->rank;
	out->has_foreign_allocator = has(tracee, functions__of_library(LIBRARY_ALLOCATOR));
	out->blind_spot = g_intern_string(blind_spot_of(tracee));
}

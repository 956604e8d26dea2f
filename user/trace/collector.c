#include "trace/collector.h"

#include <string.h>

#include "trace/survivors.h"

/* A function may be watched alone if it slowed the job by less than this in the last window. */
#define CHEAP_SHARE 0.2
/* A heap that slowed it by less than this in a window is tried with probes that stay on. */
#define QUIET_SHARE 0.002
/* The heap's probes start by counting only, since most jobs prove too hot within milliseconds. */
#define TRIAL_S      0.1
#define TRIAL_LOST_S 0.002

struct collector {
	const struct process *process;
	struct probes *probes;
	struct resolver *resolver;
	bool is_exact, is_stopped;
	struct lease heap_lease, mapping_lease;
	double trial_end_s; /* 0 once it is over */

	bool next_wanted[SIZE_CLASSES], wanted[SIZE_CLASSES];
	enum phase phase;
	uint32_t record_epoch;
	double phase_costs_s[MAX_FUNCTIONS];
	function_set cheap;
	bool is_quiet;
	GHashTable *transient; /* hashes of the traces that were met, and did not survive */
	GHashTable *awaited;   /* ids of the stacks that ended the watch */
};

static enum family family_of_class(size_t size_class)
{
	return size_class == MAPPED_CLASS ? FAMILY_MAPPING : FAMILY_HEAP;
}

bool collector__stays_on(const struct collector *collector, enum family family)
{
	return (family == FAMILY_HEAP ? &collector->heap_lease : &collector->mapping_lease)
	        ->is_held;
}

static function_set window_functions(const struct collector *collector)
{
	switch (collector->phase) {
	case PHASE_WATCH:
		return collector->cheap;
	case PHASE_RECORD:
		return ~(function_set)0;
	case PHASE_DRAIN:
		return functions__releasing();
	default:
		return 0;
	}
}

void collector__apply(struct collector *collector)
{
	bool records = collector->phase == PHASE_WATCH || collector->phase == PHASE_RECORD;
	function_set set = functions__of_family(FAMILY_LOADER),
		     in_window = window_functions(collector);
	bool wanted[SIZE_CLASSES];

	if (collector->is_stopped)
		return;
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		bool stays_on = collector__stays_on(collector, family_of_class(i));

		wanted[i] = stays_on ? i == MAPPED_CLASS || !collector->trial_end_s
		                     : records && collector->wanted[i];
		if (stays_on || collector->wanted[i])
			set |= functions__of_family(family_of_class(i)) &
			       (stays_on ? ~(function_set)0 : in_window);
	}
	probes__set(collector->probes, set, wanted);
}

struct collector *collector__new(const struct process *process, struct probes *probes,
                                 struct resolver *resolver, bool is_exact)
{
	struct collector *collector = g_new0(struct collector, 1);

	collector->process = process;
	collector->probes = probes;
	collector->resolver = resolver;
	collector->is_exact = is_exact;
	collector->heap_lease = lease__start(0.4, 0.02);
	collector->mapping_lease = lease__start(0.5, 0.1);
	collector->transient = g_hash_table_new(NULL, NULL);
	collector->awaited = g_hash_table_new(NULL, NULL);
	if (!is_exact) {
		collector->heap_lease.left_s = TRIAL_LOST_S;
		collector->trial_end_s = now_s() + TRIAL_S;
	}
	collector__apply(collector);
	return collector;
}

void collector__free(struct collector *collector)
{
	if (!collector)
		return;
	g_hash_table_unref(collector->awaited);
	g_hash_table_unref(collector->transient);
	g_free(collector);
}

void collector__stop(struct collector *collector)
{
	collector->is_stopped = true;
	probes__set(collector->probes, 0, (bool[SIZE_CLASSES]){0});
}

bool collector__on_stack(struct collector *collector, const struct stack_event *event)
{
	const struct trace *trace = resolver__add(collector->resolver, event,
	                                          functions[event->function % function_count].name);

	if (!trace)
		probes__count_drop(collector->probes, DROP_STACKS);
	if (!trace || trace->is_mapping || collector->phase == PHASE_CLOSED)
		return false;
	if (!g_hash_table_add(collector->transient, GSIZE_TO_POINTER(trace->hash)) ||
	    collector->phase != PHASE_WATCH)
		return false;
	g_hash_table_add(collector->awaited, GSIZE_TO_POINTER(event->id));
	return true;
}

static void discard(struct collector *collector, enum family family)
{
	probes__purge(collector->probes, family);
	if (family == FAMILY_HEAP) {
		resolver__forget_heap(collector->resolver);
		probes__shared(collector->probes)->window++;
	}
}

static void update_lease(struct collector *collector, enum family family, double earned_s,
                         double lost_s)
{
	struct lease *lease =
		family == FAMILY_HEAP ? &collector->heap_lease : &collector->mapping_lease;
	bool was_held = lease->is_held;
	/* What a window costs is not the lease's to pay. */
	bool is_saved_up = lease__update(lease, earned_s, was_held ? lost_s : 0);

	if (is_saved_up && collector->phase == PHASE_CLOSED &&
	    (family == FAMILY_MAPPING || collector->is_quiet))
		lease->is_held = true;
	if (lease->is_held == was_held)
		return;
	collector->is_quiet &= family != FAMILY_HEAP;
	/* Blocks from before a gap may have been freed unseen. */
	if (lease->is_held)
		discard(collector, family);
	collector__apply(collector);
	if (!lease->is_held)
		discard(collector, family);
}

double collector__settle(struct collector *collector, double earned_s)
{
	double costs_s[MAX_FUNCTIONS], lost_s[FAMILIES] = {0};

	probes__take_costs(collector->probes, costs_s);
	for (size_t i = 0; i < function_count; i++) {
		lost_s[functions[i].family] += costs_s[i];
		collector->phase_costs_s[i] += costs_s[i];
	}
	if (!collector->is_exact && !collector->is_stopped) {
		update_lease(collector, FAMILY_HEAP, earned_s, lost_s[FAMILY_HEAP]);
		update_lease(collector, FAMILY_MAPPING, earned_s, lost_s[FAMILY_MAPPING]);
	}
	if (collector->trial_end_s && now_s() > collector->trial_end_s) {
		collector->trial_end_s = 0;
		collector->heap_lease.left_s = collector->heap_lease.most_s;
		collector__apply(collector);
	}
	return lost_s[FAMILY_HEAP] + lost_s[FAMILY_MAPPING] + lost_s[FAMILY_LOADER];
}

bool collector__want(struct collector *collector, const bool wanted[SIZE_CLASSES])
{
	bool any = false;

	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		collector->next_wanted[i] =
			wanted[i] && !collector__stays_on(collector, family_of_class(i));
		any |= collector->next_wanted[i];
	}
	return any && probes__available(collector->probes);
}

static void learn_prices(struct collector *collector, double progress_s)
{
	double heap_s = 0;

	collector->cheap = 0;
	for (size_t i = 0; i < function_count; i++) {
		if (functions[i].family != FAMILY_HEAP)
			continue;
		heap_s += collector->phase_costs_s[i];
		if (functions[i].spec.size_arg &&
		    collector->phase_costs_s[i] < CHEAP_SHARE * progress_s)
			collector->cheap |= FUNCTION_BIT(i);
	}
	collector->is_quiet = heap_s > 0 && heap_s < QUIET_SHARE * progress_s;
}

static void gather(struct collector *collector, enum family family, GArray *found)
{
	g_autoptr(GArray) blocks = probes__read(
		collector->probes, family == FAMILY_HEAP ? TABLE_BLOCKS : TABLE_MAPPINGS);

	array_for_each (struct block_entry, entry, blocks) {
		const struct trace *trace =
			resolver__trace(collector->resolver, entry->block.stack_id);
		struct survivor survivor = {
			.address = entry->key.address,
			.bytes = entry->block.bytes,
			.extent_bytes = entry->block.extent_bytes,
			.size_class = family == FAMILY_HEAP ? size_class(entry->block.extent_bytes)
		                                            : MAPPED_CLASS,
		};

		/* No free was seen during the watch, so of its blocks only the last ones count. */
		if (entry->block.epoch < collector->record_epoch &&
		    !g_hash_table_contains(collector->awaited,
		                           GSIZE_TO_POINTER(entry->block.stack_id)))
			continue;
		/* A neighbouring class was recorded only in part. */
		if (!collector->wanted[survivor.size_class])
			continue;
		if (trace)
			g_hash_table_remove(collector->transient, GSIZE_TO_POINTER(trace->hash));
		survivor.stack = resolver__stack(collector->resolver, entry->block.stack_id);
		g_array_append_val(found, survivor);
	}
}

static void close_window(struct collector *collector, const struct window *window, bool has_drained,
                         GArray *survivors)
{
	g_autoptr(GArray) found = array_of(struct survivor);

	for (enum family family = FAMILY_HEAP; family <= FAMILY_MAPPING; family++) {
		if (collector__stays_on(collector, family))
			continue;
		if (has_drained)
			gather(collector, family, found);
		discard(collector, family);
	}
	survivors__add_window(survivors, found, collector->process, window->progress_s,
	                      window->phase_start_s);
	g_hash_table_remove_all(collector->awaited);
}

void collector__follow(struct collector *collector, const struct window *window, GArray *survivors)
{
	enum phase previous = collector->phase;

	/* A process that appears in mid-window waits for the next. */
	if (previous == PHASE_CLOSED && window->phase != PHASE_WATCH &&
	    window->phase != PHASE_RECORD)
		return;
	collector->phase = window->phase;
	if (window->phase == PHASE_WATCH || window->phase == PHASE_RECORD)
		memcpy(collector->wanted, collector->next_wanted, sizeof(collector->wanted));
	collector__apply(collector);
	if (window->phase == PHASE_RECORD)
		collector->record_epoch = probes__shared(collector->probes)->epoch;
	if (window->phase == PHASE_DRAIN)
		learn_prices(collector, window->progress_s);
	if (window->phase == PHASE_CLOSED)
		close_window(collector, window, previous == PHASE_DRAIN, survivors);
	memset(collector->phase_costs_s, 0, sizeof(collector->phase_costs_s));
}

#include "probe/probes.h"

#include "base/file.h"

struct probes {
	struct kernel *kernel;
	const struct prices *prices;
	const struct process *process;
	int slot;
	volatile struct probe_process *shared;
	struct sites sites;
	function_set attached;
	struct link links[MAX_FUNCTIONS];
	double charged_s[MAX_FUNCTIONS];
	const char *hazard;
	char failure[200];
};

struct probes *probes__new(struct kernel *kernel, const struct prices *prices,
                           const struct process *process)
{
	int slot = kernel__claim_slot(kernel, process->generation);
	struct probes *probes;

	if (slot < 0)
		return NULL;
	probes = g_new0(struct probes, 1);
	probes->kernel = kernel;
	probes->prices = prices;
	probes->process = process;
	probes->slot = slot;
	probes->shared = kernel__slot(kernel, slot);
	probes->shared->start_stack = process->start_stack;
	return probes;
}

/* From the table's end, where the hottest are: perf events close one after another. */
static void detach(struct probes *probes, function_set set)
{
	for (size_t i = function_count; i--;)
		if (set & probes->attached & FUNCTION_BIT(i))
			link__close(&probes->links[i]);
	probes->attached &= ~set;
}

void probes__free(struct probes *probes)
{
	if (!probes)
		return;
	probes->shared->generation = 0;
	detach(probes, probes->attached);
	probes__purge(probes, FAMILY_HEAP);
	probes__purge(probes, FAMILY_MAPPING);
	g_free(probes);
}

static void check_hazard(struct probes *probes)
{
	g_autofree char *status = file__read(probes->process->proc_fd, "status");

	probes->hazard = hazard__of_target(kernel__trampoline(probes->kernel), status);
}

void probes__refresh(struct probes *probes, struct modules *modules, const struct maps *maps)
{
	if (!(probes->sites.found & functions__of_family(FAMILY_HEAP)))
		sites__find(&probes->sites, modules, probes->process, maps);
	check_hazard(probes);
}

function_set probes__available(const struct probes *probes)
{
	return probes->hazard ? 0 : probes->sites.found;
}

const char *probes__trouble(const struct probes *probes)
{
	if (probes->hazard)
		return probes->hazard;
	if (!(probes->sites.found & functions__of_family(FAMILY_HEAP)))
		return "glibc's malloc was not found, so no stacks are taken. musl and stripped "
		       "static "
		       "programs are not supported.";
	return probes->failure[0] ? probes->failure : NULL;
}

volatile struct probe_process *probes__shared(const struct probes *probes)
{
	return probes->shared;
}

static bool attach(struct probes *probes, function_set set)
{
	check_hazard(probes);
	/* The pid must still be this process's. */
	if (probes->hazard || !process__is_current(probes->process))
		return false;
	for (size_t i = 0; i < function_count; i++) {
		int err;

		if (!(set & FUNCTION_BIT(i)))
			continue;
		err = kernel__link(probes->kernel, &probes->links[i], probes->process->pid,
		                   probes->slot, i, &probes->sites.of[i]);
		if (err) {
			g_snprintf(probes->failure, sizeof(probes->failure),
			           "Cannot probe %s: %s. It will be tried again.",
			           functions[i].name, g_strerror(-err));
			return false;
		}
		probes->attached |= FUNCTION_BIT(i);
	}
	probes->failure[0] = 0;
	return true;
}

/* The kernel chooses by the request, which may be served by a chunk up to 48 bytes larger. */
static bool records(const bool wanted[SIZE_CLASSES], size_t index)
{
	size_t last = index == MAPPED_CLASS ? index : index + (index < LINEAR_CLASSES ? 3 : 1);

	for (; index <= last && index < SIZE_CLASSES; index++)
		if (wanted[index])
			return true;
	return false;
}

void probes__set(struct probes *probes, function_set set, const bool wanted[SIZE_CLASSES])
{
	bool done = true;

	set &= probes__available(probes);
	for (size_t i = 0; i < SIZE_CLASSES; i++)
		probes->shared->wanted[i] &= records(wanted, i);
	if (set != probes->attached) {
		probes->shared->epoch++;
		detach(probes, ~set);
		done = set == probes->attached || attach(probes, set & ~probes->attached);
		if (!done)
			detach(probes, set);
		probes->shared->epoch++;
	}
	for (size_t i = 0; i < SIZE_CLASSES; i++)
		probes->shared->wanted[i] = done && set && records(wanted, i);
}

void probes__count_drop(const struct probes *probes, enum drop what)
{
	__sync_fetch_and_add(&probes->shared->dropped[what], 1);
}

void probes__take_costs(struct probes *probes, double costs_s[MAX_FUNCTIONS])
{
	for (size_t i = 0; i < function_count; i++) {
		struct probe_usage usage = probes->shared->usage[i];
		double total_s = price__of_usage(probes->prices, &probes->sites.of[i], &usage);

		costs_s[i] = total_s - probes->charged_s[i];
		probes->charged_s[i] = total_s;
	}
}

GArray *probes__read(const struct probes *probes, enum table table)
{
	return kernel__read_table(probes->kernel, table, probes->process->generation);
}

void probes__purge(struct probes *probes, enum family family)
{
	enum table table = family == FAMILY_MAPPING ? TABLE_MAPPINGS : TABLE_BLOCKS;
	g_autoptr(GArray) blocks = probes__read(probes, table);
	g_autoptr(GArray) totals = probes__read(probes, TABLE_TOTALS);

	array_for_each (struct block_entry, entry, blocks)
		kernel__delete(probes->kernel, table, &entry->key);
	array_for_each (struct total_entry, entry, totals)
		if ((entry->key.size_class == MAPPED_CLASS) == (family == FAMILY_MAPPING))
			probes__delete_total(probes, &entry->key);
	if (family == FAMILY_MAPPING)
		probes->shared->mappings = 0;
}

void probes__delete_total(const struct probes *probes, const struct total_key *key)
{
	kernel__delete(probes->kernel, TABLE_TOTALS, key);
}

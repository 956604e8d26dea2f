#include "probe/probes.h"

#include <string.h>

#include "base/file.h"
#include "base/priority.h"

/* The sites in one file that are always attached together. */
struct bundle {
	function_set rows;
	GArray *sites;
	struct link link;
};

struct probes {
	struct kernel *kernel;
	const struct prices *prices;
	const struct process *process;
	int slot;
	volatile struct probe_process *shared;
	GArray *bundles;
	function_set found, stepped, linked;
	struct probe_usage charged[MAX_FUNCTIONS];
	const char *crash_risk;
	char failure[200];
};

static void clear_bundle(void *pointer)
{
	struct bundle *bundle = pointer;

	if (bundle->link.fds)
		link__close(&bundle->link);
	g_array_unref(bundle->sites);
}

static GArray *new_bundles(void)
{
	struct bundle faults = {.rows = FUNCTION_BIT(ROW_FAULT), .sites = array_of(struct site)};
	GArray *bundles = array_of(struct bundle);

	g_array_set_clear_func(bundles, clear_bundle);
	return g_array_append_val(bundles, faults);
}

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
	probes->bundles = new_bundles();
	probes->shared = kernel__slot(kernel, slot);
	probes->shared->start_stack = process->start_stack;
	return probes;
}

static void set_probed_since(const struct probes *probes, function_set rows, uint32_t epoch)
{
	for (size_t i = 0; i < function_count; i++)
		if (rows & FUNCTION_BIT(i))
			probes->shared->probed_since[i] = epoch;
}

/* From the table's end, where the hottest are: perf events close one after another. */
static void detach_others(struct probes *probes, function_set kept)
{
	for (size_t i = probes->bundles->len; i--;) {
		struct bundle *bundle = &g_array_index(probes->bundles, struct bundle, i);

		if (!bundle->link.fds || bundle->rows & kept)
			continue;
		set_probed_since(probes, bundle->rows, UINT32_MAX);
		link__close(&bundle->link);
	}
}

static void count_links(struct probes *probes)
{
	int *processes = kernel__linked_processes(probes->kernel);
	function_set before = probes->linked;

	probes->linked = 0;
	array_for_each (struct bundle, bundle, probes->bundles)
		probes->linked |= bundle->link.fds ? bundle->rows : 0;
	for (size_t i = 0; i < function_count; i++)
		processes[i] += !!(probes->linked & FUNCTION_BIT(i)) - !!(before & FUNCTION_BIT(i));
}

void probes__free(struct probes *probes)
{
	if (!probes)
		return;
	probes->shared->generation = 0;
	detach_others(probes, 0);
	count_links(probes);
	for (enum family family = 0; family < FAMILY_RARE; family++)
		probes__purge(probes, family);
	g_array_unref(probes->bundles);
	g_free(probes);
}

static void check_crash_risk(struct probes *probes)
{
	g_autofree char *status = file__read(probes->process->proc_fd, "status");

	probes->crash_risk =
		uretprobe_quirks__of_target(kernel__trampoline(probes->kernel), status);
}

/* The cool families have many rows, and take one link for all. CUDA's allocations have their own.
 */
static bool belongs_to(const struct bundle *bundle, const struct site *site)
{
	const struct site *first = (struct site *)bundle->sites->data;
	enum family family = functions[site->row].family;

	if (!bundle->sites->len || first->file_fd != site->file_fd)
		return false;
	if (functions[first->row].family != family)
		return false;
	if (family == FAMILY_CUDA)
		return (functions[first->row].spec.action == CUDA_ALLOCATE) ==
		       (functions[site->row].spec.action == CUDA_ALLOCATE);
	return first->row == site->row || family == FAMILY_FILE;
}

static bool is_same_bundle(const struct bundle *a, const struct bundle *b)
{
	const struct site *left = (struct site *)a->sites->data,
			  *right = (struct site *)b->sites->data;

	return a->rows == b->rows && (!a->sites->len || (left->file_fd == right->file_fd &&
	                                                 left->address == right->address));
}

void probes__refresh(struct probes *probes, struct sites *sites, const struct maps *maps)
{
	g_autoptr(GArray) found = sites__find(sites, probes->process, maps), old = probes->bundles;

	probes->bundles = new_bundles();
	probes->found = functions__with_action(KERNEL_EVENT);
	array_for_each (struct site, site, found) {
		struct bundle *last =
			&g_array_index(probes->bundles, struct bundle, probes->bundles->len - 1);

		if (!belongs_to(last, site)) {
			g_array_set_size(probes->bundles, probes->bundles->len + 1);
			last = &g_array_index(probes->bundles, struct bundle,
			                      probes->bundles->len - 1);
			last->sites = array_of(struct site);
		}
		g_array_append_val(last->sites, *site);
		last->rows |= FUNCTION_BIT(site->row);
		probes->found |= FUNCTION_BIT(site->row);
		probes->stepped |=
			site->is_emulated || site->is_at_ret ? 0 : FUNCTION_BIT(site->row);
	}
	array_for_each (struct bundle, bundle, probes->bundles)
		array_for_each (struct bundle, before, old)
			if (before->link.fds && is_same_bundle(before, bundle)) {
				bundle->link = before->link;
				before->link.fds = NULL;
			}
	check_crash_risk(probes);
}

function_set probes__available(const struct probes *probes)
{
	/* The kernel sets breakpoints only in the memory of a main thread. */
	if (probes->process->is_headless)
		return probes->found & functions__with_action(KERNEL_EVENT);
	return probes->crash_risk ? 0 : probes->found;
}

int probes__slot(const struct probes *probes)
{
	return probes->slot;
}

const char *probes__blind_spot(const struct probes *probes)
{
	if (probes->process->is_headless)
		return "Its main thread has exited, and the kernel then sets no probe in it. Its "
		       "heap has a verdict and a rate, but no stacks.";
	if (process__is_32_bit(probes->process))
		return "It is a 32-bit program, of which only the totals can be read.";
	if (probes->crash_risk)
		return probes->crash_risk;
	if (!(probes->found & functions__of_family(FAMILY_HEAP)))
		return "No malloc of glibc, jemalloc, tcmalloc or mimalloc was found, so only page "
		       "faults give stacks.";
	return probes->failure[0] ? probes->failure : NULL;
}

volatile struct probe_process *probes__shared(const struct probes *probes)
{
	return probes->shared;
}

static bool attach(struct probes *probes, function_set set)
{
	bool is_checked = false;

	array_for_each (struct bundle, bundle, probes->bundles) {
		int err;

		if (bundle->link.fds || !(bundle->rows & set))
			continue;
		if (!is_checked)
			check_crash_risk(probes);
		/* The pid must still be this process's. */
		if (probes->crash_risk || !process__is_current(probes->process))
			return false;
		is_checked = true;
		set_probed_since(probes, bundle->rows, probes->shared->epoch);
		err = kernel__link(probes->kernel, &bundle->link, probes->process, probes->slot,
		                   bundle->sites);
		if (err == -ESRCH)
			return false;
		if (err) {
			g_snprintf(
				probes->failure, sizeof(probes->failure),
				"Cannot probe %s: %s. It will be tried again.",
				functions[bundle->sites->len
			                          ? g_array_index(bundle->sites, struct site, 0).row
			                          : ROW_FAULT]
					.name,
				g_strerror(-err));
			return false;
		}
	}
	probes->failure[0] = 0;
	return true;
}

static bool is_attached(const struct probes *probes, function_set set)
{
	array_for_each (struct bundle, bundle, probes->bundles)
		if (!bundle->link.fds != !(bundle->rows & set))
			return false;
	return true;
}

/* The kernel chooses by the request, which may be served by a chunk up to 48 bytes larger. */
static bool records(const bool wanted[ACCOUNTS], size_t account)
{
	size_t last = MIN(account + (account < LINEAR_CLASSES ? 3 : 1), SIZE_CLASSES - 1);

	while (account_is_chunks(account) && account < last && !wanted[account])
		account++;
	return wanted[account];
}

void probes__set(struct probes *probes, function_set set, const bool wanted[ACCOUNTS])
{
	bool done = true;

	set &= probes__available(probes);
	for (size_t i = 0; i < ACCOUNTS; i++)
		probes->shared->wanted[i] &= records(wanted, i);
	if (!is_attached(probes, set)) {
		priority__raise();
		probes->shared->epoch++;
		detach_others(probes, set);
		done = attach(probes, set);
		if (!done)
			detach_others(probes, 0);
		probes->shared->epoch++;
		priority__lower();
		count_links(probes);
	}
	for (size_t i = 0; i < ACCOUNTS; i++)
		probes->shared->wanted[i] = done && set && records(wanted, i);
}

void probes__count_drop(const struct probes *probes, enum drop what)
{
	__sync_fetch_and_add(&probes->shared->dropped[what], 1);
}

void probes__take_costs(struct probes *probes, double costs_s[MAX_FUNCTIONS])
{
	for (size_t i = 0; i < function_count; i++) {
		struct probe_usage total = probes->shared->usage[i], usage = total;

		usage.entries -= probes->charged[i].entries;
		usage.returns -= probes->charged[i].returns;
		usage.busy_ns -= probes->charged[i].busy_ns;
		probes->charged[i] = total;
		/* Another process's link does not decline the return probe, so every call gets one.
		 */
		if (kernel__linked_processes(probes->kernel)[i] > 1 &&
		    call_needs_return(&functions[i].spec))
			usage.returns = MAX(usage.returns, usage.entries);
		costs_s[i] = price__of_usage(probes->prices, i, probes->stepped & FUNCTION_BIT(i),
		                             &usage);
	}
}

GArray *probes__read(const struct probes *probes, enum table table)
{
	return kernel__read_table(probes->kernel, table, probes->process->generation);
}

enum table probes__table_of(enum family family)
{
	static const enum table tables[FAMILIES] = {
		[FAMILY_MAPPING] = TABLE_MAPPINGS,
		[FAMILY_CUDA] = TABLE_CUDA,
		[FAMILY_FAULT] = TABLE_TOUCHES,
		[FAMILY_SPAWN] = TABLE_SPAWNED,
	};

	return tables[family];
}

/* Reading a table costs a millisecond even when it is empty. */
static bool was_hit(const struct probes *probes, enum family family)
{
	for (size_t i = 0; i < function_count; i++)
		if (functions[i].family == family && probes->shared->usage[i].entries)
			return true;
	/* malloc makes mappings too. */
	return family == FAMILY_MAPPING && probes->shared->has_totals;
}

void probes__purge(struct probes *probes, enum family family)
{
	enum table table = probes__table_of(family);
	g_autoptr(GArray) entries = NULL, totals = NULL;

	if (!was_hit(probes, family))
		return;
	entries = probes__read(probes, table);
	for (size_t i = 0; i < entries->len; i++) {
		const struct block_entry *entry =
			(void *)(entries->data + i * g_array_get_element_size(entries));

		if (table != TABLE_BLOCKS || account_family(entry->block.account) == family)
			probes__delete(probes, table, &entry->key);
	}
	totals = probes__read(probes, TABLE_TOTALS);
	array_for_each (struct total_entry, entry, totals)
		if (account_family(entry->key.account) == family)
			probes__delete(probes, TABLE_TOTALS, &entry->key);
	if (family == FAMILY_MAPPING)
		probes->shared->mappings = 0;
}

void probes__delete(const struct probes *probes, enum table table, const void *key)
{
	if (kernel__delete(probes->kernel, table, key) && table != TABLE_TOUCHES &&
	    table != TABLE_SPAWNED)
		__sync_fetch_and_add(&probes->shared->entries, -1);
}

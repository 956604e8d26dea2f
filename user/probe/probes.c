#include "probe/probes.h"

#include <string.h>

#include "base/file.h"

/* The sites in one file that are always attached together. */
struct bundle {
	function_set rows;
	GArray *sites;
	int link; /* the prober's id for it, or 0 */
};

struct probes {
	struct prober_client *prober;
	const struct process *process;
	const struct probe_process *state;
	struct probe_settings settings, sent_settings;
	GArray *bundles;
	function_set found, stepped;
	bool has_seen_code, are_files_hidden;
	struct probe_usage charged[MAX_FUNCTIONS];
	uint64_t dropped[DROP_KINDS]; /* in user space */
	const char *crash_risk;
	int failure_code;
	char failure[200];
};

static int request(const struct probes *probes, enum request_kind kind, int64_t number,
                   const void *data, size_t bytes)
{
	return prober_client__request(probes->prober, kind,
	                              (struct request){probes->process->generation, number}, data,
	                              bytes, -1);
}

static void send_settings(struct probes *probes)
{
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is copied too */
	if (!memcmp(&probes->settings, &probes->sent_settings, sizeof(probes->settings)))
		return;
	memcpy(&probes->sent_settings, &probes->settings, sizeof(probes->settings));
	request(probes, REQUEST_CONFIGURE, 0, &probes->settings, sizeof(probes->settings));
}

static void clear_bundle(void *bundle)
{
	g_array_unref(((struct bundle *)bundle)->sites);
}

static GArray *new_bundles(void)
{
	struct bundle faults = {.rows = FUNCTION_BIT(ROW_FAULT), .sites = array_of(struct site)};
	GArray *bundles = array_of(struct bundle);

	g_array_set_clear_func(bundles, clear_bundle);
	return g_array_append_val(bundles, faults);
}

struct probes *probes__new(struct prober_client *prober, const struct process *process)
{
	struct probes probes = {.prober = prober, .process = process};
	int index = request(&probes, REQUEST_CLAIM_SLOT, 0, NULL, 0);

	if (index < 0)
		return NULL;
	probes.state = &prober_client__mirror(prober)->slots[index];
	probes.bundles = new_bundles();
	return g_memdup2(&probes, sizeof(probes));
}

static void set_probed_since(struct probes *probes, function_set rows, uint32_t epoch)
{
	for (size_t i = 0; i < function_count; i++)
		if (rows & FUNCTION_BIT(i))
			probes->settings.probed_since[i] = epoch;
	send_settings(probes);
}

/* From the table's end, where the hottest are: perf events close one after another. */
static void detach_others(struct probes *probes, function_set kept)
{
	for (size_t i = probes->bundles->len; i--;) {
		struct bundle *bundle = &g_array_index(probes->bundles, struct bundle, i);

		if (!bundle->link || bundle->rows & kept)
			continue;
		set_probed_since(probes, bundle->rows, UINT32_MAX);
		request(probes, REQUEST_UNLINK, bundle->link, NULL, 0);
		bundle->link = 0;
	}
}

void probes__free(struct probes *probes)
{
	if (!probes)
		return;
	g_array_unref(probes->bundles);
	g_free(probes);
}

static void check_crash_risk(struct probes *probes)
{
	g_autofree char *status = file__read(probes->process->proc_fd, "status");

	probes->crash_risk = uretprobe_quirks__of_target(
		prober_client__hello(probes->prober)->trampoline, status);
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
	return first->row == site->row || family == FAMILY_FILE || family_sees_peaks(family);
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
			if (before->link && is_same_bundle(before, bundle)) {
				bundle->link = before->link;
				before->link = 0;
			}
	array_for_each (struct bundle, before, old)
		if (before->link)
			request(probes, REQUEST_UNLINK, before->link, NULL, 0);
	probes->has_seen_code |= maps->regions->len > 0;
	probes->are_files_hidden = !(probes->found & functions__of_family(FAMILY_HEAP)) &&
	                           sites__are_files_hidden(sites, probes->process, maps);
	check_crash_risk(probes);
}

bool probes__are_possible(const struct probes *probes)
{
	return prober_client__hello(probes->prober)->has_probes;
}

function_set probes__found(const struct probes *probes)
{
	return probes->found;
}

function_set probes__available(const struct probes *probes)
{
	if (!probes__are_possible(probes))
		return 0;
	/* The kernel sets breakpoints only in the memory of a main thread. */
	if (probes->process->is_headless)
		return probes->found & functions__with_action(KERNEL_EVENT);
	return probes->crash_risk ? 0 : probes->found;
}

const char *probes__blind_spot(const struct probes *probes)
{
	if (!probes__are_possible(probes) && !process__is_32_bit(probes->process))
		return NULL;
	if (probes->process->is_headless)
		return "Its main thread has exited, and the kernel then sets no probe in it. Its "
		       "heap has a verdict and a rate, but no stacks.";
	if (process__is_32_bit(probes->process))
		return "It is a 32-bit program, of which only the totals can be read.";
	if (probes->crash_risk)
		return probes->crash_risk;
	if (probes->are_files_hidden)
		return "Its libraries cannot be opened, so it has no stacks. " HIDDEN_FILES_REMEDY;
	if (probes->has_seen_code && !(probes->found & functions__of_family(FAMILY_HEAP)))
		return "No malloc of glibc, jemalloc, tcmalloc or mimalloc was found, so only page "
		       "faults give stacks.";
	return probes->failure_code ? probes->failure : NULL;
}

bool probes__lack_descriptors(const struct probes *probes)
{
	return probes->failure_code == EMFILE;
}

const struct probe_process *probes__state(const struct probes *probes)
{
	return probes->state;
}

uint32_t probes__epoch(const struct probes *probes)
{
	return probes->settings.epoch;
}

void probes__set_python(struct probes *probes, const struct python_offsets *offsets)
{
	probes->settings.python = *offsets;
	send_settings(probes);
}

void probes__stop_at_load(struct probes *probes, bool is_on)
{
	probes->settings.stops_at_load = is_on;
	send_settings(probes);
	/* A request with a reply shows that the earlier ones are done. */
	prober_client__renew(probes->prober, 0);
}

void probes__note_new_code(const struct probes *probes)
{
	request(probes, REQUEST_NOTE_NEW_CODE, 0, NULL, 0);
}

void probes__reset_gauge(const struct probes *probes, int ordinal)
{
	request(probes, REQUEST_RESET_GAUGE, ordinal, NULL, 0);
}

static const struct function *first_function(const struct bundle *bundle)
{
	return &functions[bundle->sites->len ? g_array_index(bundle->sites, struct site, 0).row
	                                     : ROW_FAULT];
}

static int attach_bundle(struct probes *probes, struct bundle *bundle)
{
	const GArray *sites = bundle->sites;
	int result;

	set_probed_since(probes, bundle->rows, probes->settings.epoch);
	result = prober_client__request(
		probes->prober, REQUEST_LINK, (struct request){probes->process->generation, 0},
		sites->data, sites->len * sizeof(struct site),
		sites->len ? g_array_index(sites, struct site, 0).file_fd : -1);
	bundle->link = MAX(result, 0);
	return MIN(result, 0);
}

/* Returns the part of the set that is attached: whole families only. */
static function_set attach(struct probes *probes, function_set set)
{
	bool is_checked = false;

	array_for_each (struct bundle, bundle, probes->bundles) {
		int err;

		if (bundle->link || !(bundle->rows & set))
			continue;
		if (!is_checked) {
			check_crash_risk(probes);
			probes->failure_code = 0;
		}
		is_checked = true;
		err = probes->crash_risk ? -ESRCH : attach_bundle(probes, bundle);
		if (err == -ESRCH || err == -EPIPE)
			return 0;
		if (!err)
			continue;
		set &= ~functions__of_family(first_function(bundle)->family);
		probes->failure_code = -err;
		g_snprintf(probes->failure, sizeof(probes->failure),
		           "Cannot probe %s: %s. It will be tried again.",
		           first_function(bundle)->name, strerror(-err));
	}
	return set;
}

static bool is_attached(const struct probes *probes, function_set set)
{
	array_for_each (struct bundle, bundle, probes->bundles)
		if (!bundle->link != !(bundle->rows & set))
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
	struct probe_settings *settings = &probes->settings;

	set &= probes__available(probes);
	for (size_t i = 0; i < ACCOUNTS; i++)
		settings->wanted[i] &= records(wanted, i);
	if (!is_attached(probes, set)) {
		settings->epoch++;
		detach_others(probes, set);
		set = attach(probes, set);
		detach_others(probes, set);
		settings->epoch++;
	}
	for (size_t i = 0; i < ACCOUNTS; i++)
		settings->wanted[i] = set && records(wanted, i);
	send_settings(probes);
}

void probes__count_drop(struct probes *probes, enum drop what)
{
	probes->dropped[what]++;
}

uint64_t probes__dropped(const struct probes *probes, enum drop what)
{
	return probes->state->dropped[what] + probes->dropped[what];
}

void probes__take_costs(struct probes *probes, double costs_s[MAX_FUNCTIONS])
{
	const struct prices *prices = &prober_client__hello(probes->prober)->prices;
	struct probe_usage mapping = {0};
	size_t unmap = 0;

	for (size_t i = 0; i < function_count; i++) {
		struct probe_usage total = probes->state->usage[i], usage = total;

		usage.entries -= probes->charged[i].entries;
		usage.returns -= probes->charged[i].returns;
		usage.busy_ns -= probes->charged[i].busy_ns;
		probes->charged[i] = total;
		unmap = functions[i].spec.action == CALL_UNMAP ? i : unmap;
		costs_s[i] = 0;
		if (!usage.entries && !usage.returns && !usage.busy_ns)
			continue;
		/* Another process's link does not decline the return probe, so every call gets one.
		 */
		if (prober_client__renewal(probes->prober)->shared & FUNCTION_BIT(i) &&
		    call_needs_return(&functions[i].spec))
			usage.returns = MAX(usage.returns, usage.entries);
		/* Of syscall(2), only mappings make the programs work. That is their family's cost.
		 */
		if (functions[i].spec.is_syscall) {
			mapping.busy_ns += usage.busy_ns;
			usage.busy_ns = 0;
		}
		costs_s[i] = price__of_usage(prices, i, probes->stepped & FUNCTION_BIT(i), &usage);
	}
	costs_s[unmap] += price__of_usage(prices, unmap, false, &mapping);
}

GArray *probes__read(const struct probes *probes, enum table table)
{
	return prober_client__read_table(probes->prober, table, probes->process->generation);
}

void probes__purge(struct probes *probes, enum family family)
{
	request(probes, REQUEST_PURGE, family, NULL, 0);
	probes->settings.salts[family]++;
	send_settings(probes);
}

void probes__delete(const struct probes *probes, enum table table, const void *key)
{
	request(probes, REQUEST_DELETE, table, key, sizeof(struct block_key));
}

#include "session/reader/gpus.h"

#include <fcntl.h>
#include <string.h>

/* A reading of the floor has to span a step: this long, or about as many reports as the last. */
#define LEAST_READING_S     0.5
#define LEAST_REPORTS_SHARE 0.5
#define ENOUGH_REPORTS      4000

void gpus__init(struct gpus *gpus, const struct process *process, const struct nvml *nvml,
                const struct probes *probes)
{
	*gpus = (struct gpus){
		.process = process, .nvml = nvml, .probes = probes, .state = probes__state(probes)};
	for (int i = 0; i < MAX_GPUS; i++)
		gpus->index_of[i] = gpus->visible[i] = i;
}

static int count_of(const struct nvml *nvml)
{
	return (int)nvml->count;
}

/* A container has only some of the devices, and numbers them from 0. */
static void list_present(const struct gpus *gpus, int present[MAX_GPUS])
{
	auto_close int devices =
		count_of(gpus->nvml) ? process__open_file(gpus->process, JOB_FILE_FOLDER, "/dev")
				     : -1;
	int count = 0;

	for (int i = 0; i < MAX_GPUS; i++)
		present[i] = i;
	for (int i = 0; i < count_of(gpus->nvml); i++) {
		g_autofree char *path = g_strdup_printf("nvidia%u", gpus->nvml->gpus[i].minor);

		if (!faccessat(devices, path, F_OK, AT_SYMLINK_NOFOLLOW))
			present[count++] = i;
	}
}

static int index_named(const struct gpus *gpus, const int present[MAX_GPUS], const char *name)
{
	guint64 number;

	if (g_ascii_string_to_unsigned(name, 10, 0, MAX_GPUS - 1, &number, NULL))
		return present[number];
	for (int i = 0; *name && i < count_of(gpus->nvml); i++)
		if (g_str_has_prefix(gpus->nvml->gpus[i].uuid, name))
			return i;
	return -1;
}

void gpus__set_visible(struct gpus *gpus, const char *visible)
{
	g_auto(GStrv) names = g_strsplit(visible ?: "", ",", MAX_GPUS);
	int present[MAX_GPUS];

	list_present(gpus, present);
	memcpy(gpus->visible, present, sizeof(present));
	for (int i = 0; names[i]; i++) {
		int index = index_named(gpus, present, g_strstrip(names[i]));

		/* CUDA too stops at the first name that it does not know. */
		if (index < 0)
			break;
		gpus->visible[i] = index;
	}
}

/* CUDA may order the devices otherwise than NVML, but a process on one device leaves no doubt. */
static void correct_by_use(struct gpus *gpus)
{
	int listed = 0, listed_index = 0, used = 0, used_ordinal = 0;

	for (int i = 0; i < MAX_GPUS; i++) {
		if (nvml__used_bytes(gpus->nvml, i, gpus->process->pid) >= 0) {
			listed++;
			listed_index = i;
		}
		if (gpus->state->gauges[i].reports || gpus->was_tracked[ACCOUNT_CUDA + i]) {
			used++;
			used_ordinal = i;
		}
		gpus->index_of[i] = gpus->visible[i];
	}
	if (listed == 1 && used == 1)
		gpus->index_of[used_ordinal] = listed_index;
	gpus->index_of[UNKNOWN_GPU] =
		listed == 1 ? listed_index : gpus->index_of[used == 1 ? used_ordinal : 0];
	gpus->is_guessing =
		listed != 1 && count_of(gpus->nvml) > 1 &&
		(gpus->was_tracked[ACCOUNT_CUDA + UNKNOWN_GPU] || gpus->failed_on_unknown);
}

uint32_t gpus__translate(const struct gpus *gpus, uint32_t account)
{
	int ordinal = account_gpu(account);

	return ordinal < 0 ? account : account - ordinal + gpus->index_of[ordinal];
}

static bool is_segment(const struct gpus *gpus, const struct stack_usage *usage)
{
	int ordinal = account_gpu(usage->account);

	if (ordinal < 0 || account_family(usage->account) != FAMILY_CUDA ||
	    !(usage->stack->clues & CLUE_POOL))
		return false;
	/* With another backend PyTorch reports no tensors, and its CUDA calls are all there is. */
	for (int i = 0; i < MAX_GPUS; i++)
		if (gpus->state->gauges[i].reports)
			return true;
	return false;
}

static void translate_usages(const struct gpus *gpus, GArray *usages)
{
	array_for_each (struct stack_usage, usage, usages) {
		if (is_segment(gpus, usage))
			usage->account += ACCOUNT_RESERVED - ACCOUNT_CUDA;
		usage->account = gpus__translate(gpus, usage->account);
	}
}

static void read_gauge(struct gpus *gpus, int ordinal, double hook_age_s, GArray *readings)
{
	const struct gauge *gauge = &gpus->state->gauges[ordinal];
	typeof(gpus->read[0]) *read = &gpus->read[ordinal];
	uint64_t reports = gauge->reports - read->reports;
	int64_t low = reports ? gauge->low_bytes : gauge->allocated_bytes,
		reserved = gauge->reserved_bytes;
	int index = gpus->index_of[ordinal];

	if (hook_age_s ? MIN(hook_age_s, now_s() - read->at_s) < LEAST_READING_S
	               : !reports || (double)reports <
	                                     MIN(LEAST_REPORTS_SHARE * (double)read->last_reports,
	                                         ENOUGH_REPORTS))
		return;
	probes__reset_gauge(gpus->probes, ordinal);
	read->reports += reports;
	read->last_reports = reports;
	read->at_s = now_s();
	readings__add(readings, ACCOUNT_TENSORS + index, low);
	readings__add(readings, ACCOUNT_RESERVED + index, reserved);
	readings__add(readings, ACCOUNT_GAP + index, reserved - low);
}

static struct gpu_sample *gpu_of(struct sample *sample, const struct nvml *nvml, int index)
{
	struct gpu_sample gpu = {.index = index, .is_independent = true};
	size_t at = 0;

	while (at < sample->gpus->len &&
	       g_array_index(sample->gpus, struct gpu_sample, at).index < index)
		at++;
	if (index < count_of(nvml)) {
		const struct nvml_gpu *known = &nvml->gpus[index];

		gpu.limit = (struct limit){known->total_bytes, known->free_bytes, LIMIT_DEVICE};
	}
	if (!sample__gpu(sample, index))
		g_array_insert_val(sample->gpus, at, gpu);
	return &g_array_index(sample->gpus, struct gpu_sample, at);
}

static void add_to_gpu(const struct gpus *gpus, int index, struct process_sample *process,
                       struct sample *sample)
{
	const struct reading *tracked = readings__find(process->readings, ACCOUNT_CUDA + index);
	int64_t used = nvml__used_bytes(gpus->nvml, index, process->pid),
		seen = tracked ? tracked->amount : 0, cached = 0;
	bool is_in_use = used >= 0 || tracked;
	struct gpu_sample *gpu;

	for (int i = 0; i < MAX_GPUS; i++) {
		const struct gauge *gauge = &gpus->state->gauges[i];

		if (gpus->index_of[i] != index || !(gauge->reports || gauge->reserved_bytes))
			continue;
		is_in_use = true;
		seen += gauge->reserved_bytes;
		cached += gauge->reserved_bytes - gauge->allocated_bytes;
	}
	if (!is_in_use)
		return;
	gpu = gpu_of(sample, gpus->nvml, index);
	gpu->used_bytes += used >= 0 ? used : seen;
	gpu->cached_bytes += cached;
	gpu->is_independent &= used >= 0;
	readings__add(process->readings, ACCOUNT_GPU_USED + index, used >= 0 ? used : seen);
}

void gpus__describe(struct gpus *gpus, const struct collector *collector,
                    struct process_sample *process, struct sample *sample)
{
	array_for_each (struct stack_usage, usage, process->tracked)
		gpus->was_tracked[usage->account] |= account_family(usage->account) == FAMILY_CUDA;
	correct_by_use(gpus);
	translate_usages(gpus, process->tracked);
	translate_usages(gpus, process->survivors);
	for (size_t i = 0; i < ACCOUNTS && collector__stays_on(collector, FAMILY_CUDA); i++)
		if (gpus->was_tracked[i])
			readings__add(process->readings, gpus__translate(gpus, i), 0);
	array_for_each (struct stack_usage, usage, process->tracked)
		if (account_family(usage->account) == FAMILY_CUDA)
			readings__add(process->readings, usage->account, usage->bytes);
	if (gpus->state->unknown_frees)
		readings__add(process->readings, ACCOUNT_UNKNOWN_FREES,
		              (int64_t)gpus->state->unknown_frees);
	for (int i = 0; i < MAX_GPUS; i++)
		if (gpus->state->gauges[i].reports)
			read_gauge(gpus, i, collector__hook_age_s(collector), process->readings);
	for (int i = 0; i < MAX_GPUS; i++)
		add_to_gpu(gpus, i, process, sample);
}

const char *gpus__blind_spot(const struct gpus *gpus)
{
	if (gpus->is_guessing)
		return "A thread chose its GPU unseen, so its CUDA calls may be shown "
		       "under the wrong one.";
	return NULL;
}

bool gpus__take_allocations(struct gpus *gpus)
{
	uint64_t before = gpus->allocations;

	gpus->allocations = 0;
	for (size_t i = 0; i < function_count; i++)
		if (functions[i].spec.action == CUDA_ALLOCATE)
			gpus->allocations += gpus->state->usage[i].entries;
	return gpus->allocations > before;
}

bool gpus__has_failure(const struct gpus *gpus)
{
	return gpus->state->failures[0].count != gpus->failures[0] ||
	       gpus->state->failures[1].count != gpus->failures[1];
}

bool gpus__take_failure(struct gpus *gpus, const struct resolver *resolver, bool torch_reports,
                        struct failure *failure)
{
	bool is_found = false;

	correct_by_use(gpus);
	for (size_t i = 0; i < G_N_ELEMENTS(gpus->failures); i++) {
		struct gpu_failure seen = gpus->state->failures[i];
		uint64_t count = seen.count - gpus->failures[i];
		const struct stack *stack = count ? resolver__stack(resolver, seen.stack_id) : NULL;
		struct gauge gauge =
			seen.gpu < MAX_GPUS ? gpus->state->gauges[seen.gpu] : (struct gauge){0};

		gpus->failures[i] = seen.count;
		/* PyTorch empties its cache and tries again, and reports it if that fails too. */
		if (!count || (!i && torch_reports && stack->clues & CLUE_POOL))
			continue;
		*failure = (struct failure){
			.count = failure->count + count,
			.is_new = true,
			.pid = gpus->process->pid,
			.gpu = gpus->index_of[seen.gpu % GPU_SLOTS],
			.bytes = (int64_t)seen.bytes,
			.allocated_bytes = gauge.allocated_bytes,
			.reserved_bytes = gauge.reserved_bytes,
			.stack = stack,
		};
		gpus->failed_on_unknown |= seen.gpu == UNKNOWN_GPU;
		is_found = true;
	}
	return is_found;
}

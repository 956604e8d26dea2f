/* What a report has to say beside its findings: other limits, outside growth, blind spots. */
#include <math.h>

#include "analysis/inquiry.h"
#include "base/units.h"

#define LEAST_OUTSIDE_BYTES  (32 * MIB)
#define LEAST_OUTSIDE_SPAN_S 18.0
/* A limit that is further off than this is not worth a warning. */
#define WARNING_S (7 * 86400.0)

#define NOTE(inquiry, ...) g_ptr_array_add((inquiry)->report->notes, g_strdup_printf(__VA_ARGS__))

static void note_other_limits(const struct inquiry *inquiry)
{
	const struct resource *host = report__resource(inquiry->report, -1);

	if (host->limit.kind == LIMIT_TMPFS)
		NOTE(inquiry,
		     "%s will be full in about %s, before memory runs out. The job will then get "
		     "SIGBUS or ENOSPC.",
		     inquiry->report->latest->tmpfs_path,
		     units__duration(host->seconds_to_limit).text);
	array_for_each (struct study, study, inquiry->studies) {
		const struct trend *trend = &study->growth.accounts[ACCOUNT_DESCRIPTORS].trend;
		g_autoptr(GArray) counts = NULL;
		double seconds;

		if (trend->span_s < TREND_LEAST_SPAN_S || trend->levels_off ||
		    !study->process->descriptor_limit)
			continue;
		counts = growth__series(inquiry->history, study->process->generation,
		                        ACCOUNT_DESCRIPTORS);
		seconds = (study->process->descriptor_limit -
		           g_array_index(counts, struct point, counts->len - 1).bytes) /
		          trend->bytes_per_s;
		if (seconds < (host->seconds_to_limit ?: WARNING_S))
			NOTE(inquiry,
			     "pid %d will reach its limit of %d open files in about %s, before "
			     "memory runs out. Each shared tensor that is kept holds one.",
			     study->process->pid, study->process->descriptor_limit,
			     units__duration(fmax(seconds, 0)).text);
	}
}

/* The headline then has the findings' rate, and the remainder would seem not to add up to it. */
static void note_shortfall(const struct inquiry *inquiry)
{
	const struct resource *host = report__resource(inquiry->report, -1);

	if (host->is_growing && !host->is_rising &&
	    -host->unexplained_bytes_per_s > MAJOR_SHARE * resource__bytes_per_s(host))
		NOTE(inquiry,
		     "The total has changed by only %s/s so far. A leak first fills the heap's "
		     "free space, and the heap's size swings.",
		     units__bytes(host->growth_bytes_per_s).text);
}

enum outside {
	OUTSIDE_PROCESSES,
	OUTSIDE_KERNEL,
	OUTSIDE_CACHE,
};

static double outside_per_s(const struct inquiry *inquiry, enum outside what)
{
	g_autoptr(GArray) points = array_of(struct point);
	struct trend trend;

	ptr_array_for_each (const struct sample, sample, inquiry->history) {
		const struct charges *charges = &sample->charges;
		int64_t bytes[] = {charges->process_bytes - sample->host_bytes,
		                   charges->kernel_bytes, charges->cache_bytes};

		if (charges->process_bytes)
			g_array_append_vals(points,
			                    &(struct point){sample->at_s, (double)bytes[what]}, 1);
	}
	trend = trend__find((struct point *)points->data, points->len, LEAST_OUTSIDE_BYTES);
	return trend.span_s >= LEAST_OUTSIDE_SPAN_S ? trend.bytes_per_s : 0;
}

static void note_outside(const struct inquiry *inquiry)
{
	const struct resource *host = report__resource(inquiry->report, -1);
	double least_per_s = MAJOR_SHARE * fmax(host->growth_bytes_per_s, 1);
	double others = outside_per_s(inquiry, OUTSIDE_PROCESSES) - host->tmpfs_bytes_per_s;
	double kernel = outside_per_s(inquiry, OUTSIDE_KERNEL),
	       cache = outside_per_s(inquiry, OUTSIDE_CACHE);

	if (others > least_per_s)
		NOTE(inquiry,
		     "The cgroup grows by %s/s more than this job: a neighbour in it is growing. "
		     "Attach to that one.",
		     units__bytes(others).text);
	if (kernel > least_per_s)
		NOTE(inquiry,
		     "The cgroup's kernel memory grows by %s/s, which no process shows: pipes, "
		     "sockets or inodes.",
		     units__bytes(kernel).text);
	array_for_each (struct finding, finding, inquiry->report->findings)
		cache -= finding->kind == KIND_FILE_CACHE ? 1.5 * finding->bytes_per_s : 0;
	if (cache > least_per_s)
		NOTE(inquiry,
		     "The cgroup's page cache grows by %s/s. That is harmless: the kernel drops it "
		     "when memory is needed.",
		     units__bytes(cache).text);
}

static void note_gpus(const struct inquiry *inquiry)
{
	const struct sample *latest = inquiry->report->latest;

	array_for_each (struct gpu_sample, gpu, latest->gpus) {
		const struct resource *resource = report__resource(inquiry->report, gpu->index);

		if (!gpu->is_independent)
			NOTE(inquiry,
			     "gpu:%d: NVML %s, so its use is only PyTorch's cache and what was "
			     "allocated since the attach.",
			     gpu->index,
			     gpu->limit.bytes ? "does not list the job's pids (run memtrace in the "
			                        "host's pid namespace)"
			                      : "was not found");
		if (resource->is_growing &&
		    resource->unexplained_bytes_per_s > resource->growth_bytes_per_s / 2 &&
		    resource->is_rising)
			NOTE(inquiry,
			     "gpu:%d: what the driver takes for itself, such as kernels that it "
			     "loads, has no stack.",
			     gpu->index);
	}
	if (latest->gpus->len && inquiry->report->verdict == VERDICT_STEADY)
		NOTE(inquiry, "GPU memory from before the attach has no stack, and growth inside "
		              "JAX's or TensorFlow's pools cannot be seen.");
	if (latest->failure.count && !latest->failure.is_new)
		NOTE(inquiry, "gpu:%d ran out of memory %s after the attach.", latest->failure.gpu,
		     units__duration(latest->failure.at_s).text);
}

static void note_blind_spots(const struct inquiry *inquiry)
{
	const struct sample *latest = inquiry->report->latest;
	g_autoptr(GHashTable) said = g_hash_table_new(NULL, NULL);

	array_for_each (struct process_sample, process, latest->processes)
		if (process->blind_spot && g_hash_table_add(said, (void *)process->blind_spot))
			NOTE(inquiry, "pid %d: %s", process->pid, process->blind_spot);
	if (latest->expenses.dropped[DROP_BLOCKS])
		NOTE(inquiry, "A kernel table was full, so some blocks were not counted. Raise "
		              "--max-blocks, or leave out --exact.");
	if (latest->expenses.dropped[DROP_STACKS])
		NOTE(inquiry, "Some blocks have no stack, because new stacks came faster than "
		              "memtrace could read them. Give it a free CPU.");
	if (latest->expenses.lacks_descriptors)
		NOTE(inquiry, "memtrace is short of file descriptors, so some processes have no "
		              "stacks. Raise its limit with `ulimit -n`.");
	else if (latest->expenses.untraced_processes)
		NOTE(inquiry, "Some processes have no stacks: they are too many, or another "
		              "user's. Attach to them separately.");
	if (latest->expenses.reader_restarts)
		NOTE(inquiry,
		     "The process that reads this job crashed or hung, and was restarted (%u so "
		     "far). Stacks were collected anew.",
		     latest->expenses.reader_restarts);
	if (latest->expenses.probe_expiries)
		NOTE(inquiry,
		     "memtrace was held up, so its probes came off by themselves (%u so far). "
		     "Stacks were collected anew.",
		     latest->expenses.probe_expiries);
}

void notes__add(const struct inquiry *inquiry)
{
	if (inquiry->levelling_bytes > 0 && inquiry->report->verdict != VERDICT_GROWING)
		NOTE(inquiry,
		     "Memory rises ever more slowly, like a cache that is warming up. At this pace "
		     "it levels off about %s higher.",
		     units__bytes(inquiry->levelling_bytes).text);
	note_other_limits(inquiry);
	note_shortfall(inquiry);
	note_outside(inquiry);
	note_gpus(inquiry);
	note_blind_spots(inquiry);
}

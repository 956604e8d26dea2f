#include "session/job_totals.h"

#include <math.h>
#include <sys/resource.h>

#include "inspect/limit.h"
#include "inspect/tmpfs.h"

/* What is dear to read is read at once when this part of the room under the limit has gone. */
#define ROOM_STEP (1.0 / 16)
/* Several jobs do not each ask the driver within this time. */
#define NVML_FRESH_S 1.0
/* A process's mapped files are looked at when they have gained this much. */
#define FILE_STEP_BYTES (8 << 20)
/* Likewise its page tables, for lazily freed pages. */
#define LAZY_FREE_STEP_BYTES (4 << 20)

void job_totals__clear(struct job_totals *totals)
{
	g_clear_pointer(&totals->first_mounts, g_array_unref);
}

void job_totals__hurry(struct job_totals *totals)
{
	totals->sharing_due_s = totals->lazy_free_due_s = totals->files_due_s =
		totals->tmpfs_due_s = totals->nvml_due_s = 0;
}

/* Returns when the reading is due again. */
static double pay(struct job_totals *totals, double cost_s, const struct cpu_limits *cpu_limits)
{
	totals->lost_s += cost_s;
	return now_s() + cost_s / cpu_limits->locking;
}

/* Only a fork shares anonymous pages, and it keeps the stack's address, which an exec changes. */
static GPtrArray *find_forked(const struct process_tree *tree)
{
	g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
	GPtrArray *forked = g_ptr_array_new();

	ptr_array_for_each (struct job_process, job_process, tree->processes) {
		void *key = GSIZE_TO_POINTER(job_process->process->start_stack);

		g_hash_table_insert(counts, key,
		                    GINT_TO_POINTER(g_hash_table_contains(counts, key)));
	}
	ptr_array_for_each (struct job_process, job_process, tree->processes) {
		if (!g_hash_table_lookup(counts,
		                         GSIZE_TO_POINTER(job_process->process->start_stack))) {
			job_process->shared_bytes = 0;
		} else {
			g_ptr_array_add(forked, job_process);
			/* Until the next reading, a new child is taken to have nothing of its own.
			 */
			if (!job_process->is_counted)
				job_process->shared_bytes = job_process->counters.anonymous_bytes;
		}
		job_process->is_counted = true;
	}
	return forked;
}

static void note_lazy_free(struct job_process *job_process, const struct sharing *sharing)
{
	job_process->lazy_free_bytes = sharing->lazy_free_bytes;
	job_process->rolled_up_bytes = job_process->counters.anonymous_bytes;
}

/* No counter shows lazily freed pages. They can pass for growth only in a process that has grown.
 */
static void read_lazy_free(struct job_totals *totals, const struct process_tree *tree,
                           const struct cpu_limits *cpu_limits)
{
	double longest_s = 0, start_s = now_s();

	if (start_s < totals->lazy_free_due_s)
		return;
	ptr_array_for_each (struct job_process, job_process, tree->processes) {
		double before_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
		struct sharing sharing;

		if (!job_process->lazy_free_bytes &&
		    job_process->counters.anonymous_bytes <
		            job_process->rolled_up_bytes + LAZY_FREE_STEP_BYTES)
			continue;
		sharing = proc_counters__sharing(job_process->process);
		note_lazy_free(job_process, &sharing);
		longest_s = fmax(longest_s, clock_s(CLOCK_THREAD_CPUTIME_ID) - before_s);
	}
	totals->lazy_free_due_s = fmax(pay(totals, longest_s, cpu_limits),
	                               start_s + (now_s() - start_s) / cpu_limits->page_tables);
}

static void read_sharing(struct job_totals *totals, const struct process_tree *tree,
                         const struct cpu_limits *cpu_limits, struct sample *sample)
{
	g_autoptr(GPtrArray) forked = find_forked(tree);
	int64_t borrowed_bytes = 0, shared_bytes = 0;
	double longest_s = 0, start_s = now_s();

	if (!forked->len)
		totals->common_bytes = 0;
	if (!forked->len || start_s < totals->sharing_due_s)
		return;
	ptr_array_for_each (struct job_process, job_process, forked) {
		double before_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
		struct sharing sharing = proc_counters__sharing(job_process->process);

		longest_s = fmax(longest_s, clock_s(CLOCK_THREAD_CPUTIME_ID) - before_s);
		job_process->shared_bytes = sharing.shared_bytes;
		note_lazy_free(job_process, &sharing);
		shared_bytes += sharing.shared_bytes;
		borrowed_bytes += sharing.borrowed_bytes;
	}
	totals->common_bytes = shared_bytes - borrowed_bytes;
	/* Each copy that is made is a page less that is borrowed. */
	readings__add(sample->readings, ACCOUNT_COPIED, -borrowed_bytes);
	totals->sharing_due_s = fmax(pay(totals, longest_s, cpu_limits),
	                             start_s + (now_s() - start_s) / cpu_limits->page_tables);
}

static void name_cached_file(struct job_totals *totals, struct job_process *job_process,
                             const struct cpu_limits *cpu_limits)
{
	g_autoptr(GHashTable) before = NULL;
	double start_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	int64_t most = FILE_STEP_BYTES / 8;
	GHashTableIter files;
	void *path, *bytes;

	if (!job_process->looked_at_file_bytes ||
	    job_process->counters.file_bytes < job_process->looked_at_file_bytes)
		job_process->looked_at_file_bytes = job_process->counters.file_bytes;
	if (job_process->counters.file_bytes <
	            job_process->looked_at_file_bytes + FILE_STEP_BYTES ||
	    now_s() < totals->files_due_s)
		return;
	before = job_process->mapped_files;
	job_process->mapped_files = proc_counters__mapped_files(job_process->process);
	job_process->looked_at_file_bytes = job_process->counters.file_bytes;
	g_hash_table_iter_init(&files, job_process->mapped_files);
	while (before && g_hash_table_iter_next(&files, &path, &bytes)) {
		int64_t gained = (int64_t)(GPOINTER_TO_SIZE(bytes) -
		                           GPOINTER_TO_SIZE(g_hash_table_lookup(before, path)));

		if (gained > most) {
			most = gained;
			job_process->cached_file = g_intern_string(path);
		}
	}
	totals->files_due_s = pay(totals, clock_s(CLOCK_THREAD_CPUTIME_ID) - start_s, cpu_limits);
}

static void choose_tmpfs_limit(struct job_totals *totals, const GArray *mounts)
{
	int64_t most = INT64_MIN;

	array_for_each (struct tmpfs_mount, mount, mounts) {
		int64_t gained = mount->used_bytes;

		array_for_each (struct tmpfs_mount, first, totals->first_mounts)
			gained -= first->device == mount->device ? first->used_bytes : 0;
		if (gained > most) {
			most = gained;
			totals->tmpfs_limit = mount->limit;
			totals->tmpfs_path = mount->path;
		}
	}
}

static bool read_tmpfs(struct job_totals *totals, const struct process_tree *tree,
                       const struct cpu_limits *cpu_limits, struct sample *sample)
{
	double start_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	g_autoptr(GHashTable) seen = NULL;
	g_autoptr(GArray) mounts = NULL;
	struct tmpfs_use use = {0};
	int64_t mounted_bytes = 0;

	if (now_s() < totals->tmpfs_due_s)
		return false;
	seen = g_hash_table_new(NULL, NULL);
	use.seen = seen;
	mounts = tmpfs__mounts(process_tree__root(tree));
	ptr_array_for_each (struct job_process, job_process, tree->processes) {
		struct maps *own = job_process->tracee && tree->is_resting
		                           ? maps__read(job_process->process)
		                           : NULL;

		if (job_process->tracee)
			job_process->descriptors =
				tmpfs__add_process(&use, mounts, job_process->process,
			                           own ?: job_process->tracee->space.maps);
		maps__free(own);
	}
	array_for_each (struct tmpfs_mount, mount, mounts)
		mounted_bytes += mount->used_bytes;
	if (!totals->first_mounts)
		totals->first_mounts = g_array_ref(mounts);
	choose_tmpfs_limit(totals, mounts);
	totals->tmpfs_bytes = use.bytes;
	readings__add(sample->readings, ACCOUNT_SHARED, use.bytes);
	readings__add(sample->readings, ACCOUNT_WRITTEN, mounted_bytes - use.mounted_bytes);
	totals->tmpfs_due_s =
		now_s() + (clock_s(CLOCK_THREAD_CPUTIME_ID) - start_s) / cpu_limits->files;
	return true;
}

/* The driver has locks that the job needs too. */
static void read_nvml(struct job_totals *totals, const struct process_tree *tree,
                      const struct cpu_limits *cpu_limits)
{
	double start_s = now_s();

	if (!tree->tracer->nvml.gpus || start_s < totals->nvml_due_s ||
	    (tree->is_resting && start_s < tree->tracer->nvml_read_s + NVML_FRESH_S))
		return;
	tree->tracer->nvml_read_s = start_s;
	nvml__refresh(&tree->tracer->nvml);
	totals->nvml_due_s = pay(totals, now_s() - start_s, cpu_limits);
}

static int64_t lazy_free_bytes_of(const struct job_process *job_process)
{
	return MIN(job_process->lazy_free_bytes, job_process->counters.anonymous_bytes);
}

static int64_t own_bytes_of(const struct job_process *job_process)
{
	return job_process->counters.anonymous_bytes - job_process->shared_bytes -
	       lazy_free_bytes_of(job_process);
}

static void add_process(const struct job_process *job_process, bool has_descriptors,
                        GHashTable *own_bytes, struct sample *sample)
{
	struct process_sample *out = sample__add_process(sample, job_process->process->pid,
	                                                 job_process->process->generation);
	struct rlimit files;

	readings__add(out->readings, ACCOUNT_ANONYMOUS,
	              job_process->counters.anonymous_bytes - lazy_free_bytes_of(job_process));
	readings__add(out->readings, ACCOUNT_FILE_CACHE, job_process->counters.file_bytes);
	readings__add(out->readings, ACCOUNT_THREADS,
	              (int64_t)job_process->counters.threads * NOMINAL_BYTES);
	readings__add(out->readings, ACCOUNT_CHILDREN,
	              (int64_t)job_process->children * NOMINAL_BYTES);
	if (has_descriptors)
		readings__add(out->readings, ACCOUNT_DESCRIPTORS, job_process->descriptors);
	if (!prlimit(job_process->process->pid, RLIMIT_NOFILE, NULL, &files))
		out->descriptor_limit = (int)MIN(files.rlim_cur, INT32_MAX);
	out->cached_file = job_process->cached_file;
	tracee__describe(job_process->tracee, own_bytes, out, sample);
}

/* Copies and segments show in no process's count, and must not use up the room unseen. */
static void watch_room(struct job_totals *totals, const struct limit *limit)
{
	totals->room_bytes = MAX(totals->room_bytes, limit->room_bytes);
	if ((double)limit->room_bytes >= (1 - ROOM_STEP) * (double)totals->room_bytes)
		return;
	totals->room_bytes = limit->room_bytes;
	job_totals__hurry(totals);
}

static void read_counters(struct job_process *job_process)
{
	struct proc_counters counters = proc_counters__read(job_process->process);

	/* A thread that exits takes its view of the process with it. */
	if (!counters.code_bytes && process__is_current(job_process->process))
		return;
	if (job_process->tracee && job_process->counters.code_bytes && counters.code_bytes &&
	    counters.code_bytes != job_process->counters.code_bytes)
		tracee__note_new_code(job_process->tracee);
	job_process->counters = counters;
}

void job_totals__fill(struct job_totals *totals, const struct process_tree *tree,
                      const struct cpu_limits *cpu_limits, struct sample *sample)
{
	g_autoptr(GHashTable) own_bytes = g_hash_table_new(NULL, NULL);
	bool has_descriptors;

	sample->limit = limit__read(process_tree__root(tree), &sample->charges);
	if (tree->is_resting)
		watch_room(totals, &sample->limit);
	ptr_array_for_each (struct job_process, job_process, tree->processes) {
		read_counters(job_process);
		name_cached_file(totals, job_process, cpu_limits);
	}
	read_sharing(totals, tree, cpu_limits, sample);
	read_lazy_free(totals, tree, cpu_limits);
	has_descriptors = read_tmpfs(totals, tree, cpu_limits, sample);
	read_nvml(totals, tree, cpu_limits);

	sample->host_bytes = totals->common_bytes + totals->tmpfs_bytes;
	sample->is_stopped = ((struct job_process *)tree->processes->pdata[0])->counters.is_stopped;
	sample->tmpfs_limit = totals->tmpfs_limit;
	sample->tmpfs_path = totals->tmpfs_path;
	ptr_array_for_each (struct job_process, job_process, tree->processes) {
		sample->host_bytes += own_bytes_of(job_process);
		sample->lazy_free_bytes += lazy_free_bytes_of(job_process);
		g_hash_table_insert(own_bytes, GINT_TO_POINTER(job_process->process->pid),
		                    GSIZE_TO_POINTER(MAX(own_bytes_of(job_process), 0)));
	}
	kernel__hold_tables(tree->tracer->kernel, true);
	ptr_array_for_each (struct job_process, job_process, tree->processes)
		if (job_process->tracee)
			add_process(job_process, has_descriptors, own_bytes, sample);
	kernel__hold_tables(tree->tracer->kernel, false);
}

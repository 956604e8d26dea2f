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

void books__clear(struct books *books)
{
	g_clear_pointer(&books->first_mounts, g_array_unref);
}

void books__hurry(struct books *books)
{
	books->sharing_due_s = books->files_due_s = books->tmpfs_due_s = books->nvml_due_s = 0;
}

/* Returns when the reading is due again. */
static double pay(struct books *books, double cost_s, const struct duties *duties)
{
	books->lost_s += cost_s;
	return now_s() + cost_s / duties->locking;
}

/* Only a fork shares anonymous pages, and it keeps the stack's address, which an exec changes. */
static GPtrArray *find_forked(const struct tree *tree)
{
	g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
	GPtrArray *forked = g_ptr_array_new();

	ptr_array_for_each (struct kin, kin, tree->kin) {
		void *key = GSIZE_TO_POINTER(kin->process->start_stack);

		g_hash_table_insert(counts, key,
		                    GINT_TO_POINTER(g_hash_table_contains(counts, key)));
	}
	ptr_array_for_each (struct kin, kin, tree->kin) {
		if (!g_hash_table_lookup(counts, GSIZE_TO_POINTER(kin->process->start_stack))) {
			kin->shared_bytes = 0;
		} else {
			g_ptr_array_add(forked, kin);
			/* Until the next reading, a new child is taken to have nothing of its own.
			 */
			if (!kin->is_booked)
				kin->shared_bytes = kin->ledger.anonymous_bytes;
		}
		kin->is_booked = true;
	}
	return forked;
}

static void read_sharing(struct books *books, const struct tree *tree, const struct duties *duties,
                         struct sample *sample)
{
	g_autoptr(GPtrArray) forked = find_forked(tree);
	int64_t borrowed_bytes = 0, shared_bytes = 0;
	double longest_s = 0, start_s = now_s();

	if (!forked->len)
		books->common_bytes = 0;
	if (!forked->len || start_s < books->sharing_due_s)
		return;
	ptr_array_for_each (struct kin, kin, forked) {
		double before_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
		struct sharing sharing = ledger__sharing(kin->process);

		longest_s = fmax(longest_s, clock_s(CLOCK_THREAD_CPUTIME_ID) - before_s);
		kin->shared_bytes = sharing.shared_bytes;
		shared_bytes += sharing.shared_bytes;
		borrowed_bytes += sharing.borrowed_bytes;
	}
	books->common_bytes = shared_bytes - borrowed_bytes;
	/* Each copy that is made is a page less that is borrowed. */
	readings__add(sample->readings, ACCOUNT_COPIED, -borrowed_bytes);
	books->sharing_due_s = fmax(pay(books, longest_s, duties),
	                            start_s + (now_s() - start_s) / duties->page_tables);
}

static void name_cached_file(struct books *books, struct kin *kin, const struct duties *duties)
{
	g_autoptr(GHashTable) before = NULL;
	double start_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	int64_t most = FILE_STEP_BYTES / 8;
	GHashTableIter files;
	void *path, *bytes;

	if (!kin->looked_at_file_bytes || kin->ledger.file_bytes < kin->looked_at_file_bytes)
		kin->looked_at_file_bytes = kin->ledger.file_bytes;
	if (kin->ledger.file_bytes < kin->looked_at_file_bytes + FILE_STEP_BYTES ||
	    now_s() < books->files_due_s)
		return;
	before = kin->mapped_files;
	kin->mapped_files = ledger__mapped_files(kin->process);
	kin->looked_at_file_bytes = kin->ledger.file_bytes;
	g_hash_table_iter_init(&files, kin->mapped_files);
	while (before && g_hash_table_iter_next(&files, &path, &bytes)) {
		int64_t gained = (int64_t)(GPOINTER_TO_SIZE(bytes) -
		                           GPOINTER_TO_SIZE(g_hash_table_lookup(before, path)));

		if (gained > most) {
			most = gained;
			kin->cached_file = g_intern_string(path);
		}
	}
	books->files_due_s = pay(books, clock_s(CLOCK_THREAD_CPUTIME_ID) - start_s, duties);
}

static void choose_tmpfs_limit(struct books *books, const GArray *mounts)
{
	int64_t most = INT64_MIN;

	array_for_each (struct tmpfs_mount, mount, mounts) {
		int64_t gained = mount->used_bytes;

		array_for_each (struct tmpfs_mount, first, books->first_mounts)
			gained -= first->device == mount->device ? first->used_bytes : 0;
		if (gained > most) {
			most = gained;
			books->tmpfs_limit = mount->limit;
			books->tmpfs_path = mount->path;
		}
	}
}

static bool read_tmpfs(struct books *books, const struct tree *tree, const struct duties *duties,
                       struct sample *sample)
{
	double start_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	g_autoptr(GHashTable) seen = NULL;
	g_autoptr(GArray) mounts = NULL;
	struct tmpfs_use use = {0};
	int64_t mounted_bytes = 0;

	if (now_s() < books->tmpfs_due_s)
		return false;
	seen = g_hash_table_new(NULL, NULL);
	use.seen = seen;
	mounts = tmpfs__mounts(tree__root(tree));
	ptr_array_for_each (struct kin, kin, tree->kin) {
		struct maps *own =
			kin->tracee && tree->is_resting ? maps__read(kin->process) : NULL;

		if (kin->tracee)
			kin->descriptors = tmpfs__add_process(&use, mounts, kin->process,
			                                      own ?: kin->tracee->terrain.maps);
		maps__free(own);
	}
	array_for_each (struct tmpfs_mount, mount, mounts)
		mounted_bytes += mount->used_bytes;
	if (!books->first_mounts)
		books->first_mounts = g_array_ref(mounts);
	choose_tmpfs_limit(books, mounts);
	books->tmpfs_bytes = use.bytes;
	readings__add(sample->readings, ACCOUNT_SHARED, use.bytes);
	readings__add(sample->readings, ACCOUNT_WRITTEN, mounted_bytes - use.mounted_bytes);
	books->tmpfs_due_s = now_s() + (clock_s(CLOCK_THREAD_CPUTIME_ID) - start_s) / duties->files;
	return true;
}

/* The driver has locks that the job needs too. */
static void read_nvml(struct books *books, const struct tree *tree, const struct duties *duties)
{
	double start_s = now_s();

	if (!tree->toolkit->nvml.gpus || start_s < books->nvml_due_s ||
	    (tree->is_resting && start_s < tree->toolkit->nvml_read_s + NVML_FRESH_S))
		return;
	tree->toolkit->nvml_read_s = start_s;
	nvml__refresh(&tree->toolkit->nvml);
	books->nvml_due_s = pay(books, now_s() - start_s, duties);
}

static int64_t own_bytes_of(const struct kin *kin)
{
	return kin->ledger.anonymous_bytes - kin->shared_bytes;
}

static void add_process(const struct kin *kin, bool has_descriptors, GHashTable *own_bytes,
                        struct sample *sample)
{
	struct process_sample *out =
		sample__add_process(sample, kin->process->pid, kin->process->generation);
	struct rlimit files;

	readings__add(out->readings, ACCOUNT_ANONYMOUS, kin->ledger.anonymous_bytes);
	readings__add(out->readings, ACCOUNT_FILE_CACHE, kin->ledger.file_bytes);
	readings__add(out->readings, ACCOUNT_THREADS, (int64_t)kin->ledger.threads * NOMINAL_BYTES);
	readings__add(out->readings, ACCOUNT_CHILDREN, (int64_t)kin->children * NOMINAL_BYTES);
	if (has_descriptors)
		readings__add(out->readings, ACCOUNT_DESCRIPTORS, kin->descriptors);
	if (!prlimit(kin->process->pid, RLIMIT_NOFILE, NULL, &files))
		out->descriptor_limit = (int)MIN(files.rlim_cur, INT32_MAX);
	out->cached_file = kin->cached_file;
	tracee__describe(kin->tracee, own_bytes, out, sample);
}

/* Copies and segments show in no process's count, and must not use up the room unseen. */
static void watch_room(struct books *books, const struct limit *limit)
{
	books->room_bytes = MAX(books->room_bytes, limit->room_bytes);
	if ((double)limit->room_bytes >= (1 - ROOM_STEP) * (double)books->room_bytes)
		return;
	books->room_bytes = limit->room_bytes;
	books__hurry(books);
}

static void read_ledger(struct kin *kin)
{
	struct ledger ledger = ledger__read(kin->process);

	/* A thread that exits takes its view of the process with it. */
	if (!ledger.code_bytes && process__is_current(kin->process))
		return;
	if (kin->tracee && kin->ledger.code_bytes && ledger.code_bytes &&
	    ledger.code_bytes != kin->ledger.code_bytes)
		tracee__note_new_code(kin->tracee);
	kin->ledger = ledger;
}

void books__fill(struct books *books, const struct tree *tree, const struct duties *duties,
                 struct sample *sample)
{
	g_autoptr(GHashTable) own_bytes = g_hash_table_new(NULL, NULL);
	bool has_descriptors;

	sample->limit = limit__read(tree__root(tree), &sample->charges);
	if (tree->is_resting)
		watch_room(books, &sample->limit);
	ptr_array_for_each (struct kin, kin, tree->kin) {
		read_ledger(kin);
		name_cached_file(books, kin, duties);
	}
	read_sharing(books, tree, duties, sample);
	has_descriptors = read_tmpfs(books, tree, duties, sample);
	read_nvml(books, tree, duties);

	sample->host_bytes = books->common_bytes + books->tmpfs_bytes;
	sample->tmpfs_limit = books->tmpfs_limit;
	sample->tmpfs_path = books->tmpfs_path;
	ptr_array_for_each (struct kin, kin, tree->kin) {
		sample->host_bytes += own_bytes_of(kin);
		g_hash_table_insert(own_bytes, GINT_TO_POINTER(kin->process->pid),
		                    GSIZE_TO_POINTER(MAX(own_bytes_of(kin), 0)));
	}
	kernel__hold_tables(tree->toolkit->kernel, true);
	ptr_array_for_each (struct kin, kin, tree->kin)
		if (kin->tracee)
			add_process(kin, has_descriptors, own_bytes, sample);
	kernel__hold_tables(tree->toolkit->kernel, false);
}

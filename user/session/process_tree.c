#include "session/process_tree.h"

#include "inspect/cgroup.h"

/* For the main processes of other jobs, and for the successor of one that execs. */
#define KEPT_SLOTS     64
#define MOST_PROCESSES 4096

const struct process *process_tree__root(const struct process_tree *tree)
{
	return ((const struct job_process *)tree->processes->pdata[0])->process;
}

struct tracee *process_tree__find(const struct process_tree *tree, uint32_t generation)
{
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (tracee->process->generation == generation)
			return tracee;
	return NULL;
}

static struct job_process *new_job_process(struct process_tree *tree, struct process *process,
                                           bool is_root)
{
	struct job_process *job_process = g_new0(struct job_process, 1);

	job_process->process = process;
	if (is_root ||
	    ((!tree->owner || process->owner == tree->owner) && tree->tracees->len < MOST_TRACEES &&
	     kernel__free_slots(tree->tracer->kernel) > KEPT_SLOTS))
		job_process->tracee = tracee__new(tree->tracer, &tree->code, process);
	if (job_process->tracee)
		g_ptr_array_add(tree->tracees, job_process->tracee);
	if (job_process->tracee && !tree->is_resting)
		tracee__wake(job_process->tracee, tree->is_exact);
	kernel__enrol(tree->tracer->kernel, process, tree->job,
	              job_process->tracee ? probes__slot(job_process->tracee->probes)
	                                  : MAX_PROCESSES);
	return job_process;
}

static void add_drops(const struct tracee *tracee, uint64_t dropped[DROP_KINDS])
{
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		dropped[kind] += probes__shared(tracee->probes)->dropped[kind];
}

static void free_job_process(struct process_tree *tree, struct job_process *job_process)
{
	kernel__delete(tree->tracer->kernel, TABLE_MEMBERS,
	               &(struct block_key){.address = job_process->process->pid});
	if (job_process->tracee) {
		add_drops(job_process->tracee, tree->dropped);
		g_ptr_array_remove(tree->tracees, job_process->tracee);
	}
	g_clear_pointer(&job_process->mapped_files, g_hash_table_unref);
	tracee__free(job_process->tracee);
	process__free(job_process->process);
	g_free(job_process);
}

static struct process *open_process(pid_t pid)
{
	struct process *process;
	struct error ignored;

	return process__open(pid, &process, &ignored) ? NULL : process;
}

struct search {
	GHashTable *known, *seen_before;
	GHashTable *in_cgroup; /* read when it is first needed */
	bool at_once;
};

static bool is_out_of_bounds(const struct process_tree *tree, struct search *search, pid_t pid)
{
	struct member member;

	if (kernel__find_member(tree->tracer->kernel, pid, &member) && member.job != tree->job &&
	    member.slot < MAX_PROCESSES)
		return true;
	if (tree->cgroup && !search->in_cgroup)
		search->in_cgroup = cgroup__pids(tree->cgroup);
	return tree->cgroup && !g_hash_table_contains(search->in_cgroup, GINT_TO_POINTER(pid));
}

/*
 * After the start, a process is taken on only when it is seen for the second time. Most that are
 * seen once are short commands, and until its exec such a child may share its parent's memory.
 */
static void consider(struct process_tree *tree, struct search *search, pid_t pid)
{
	struct process *process = NULL;

	/* memtrace may have been started from the shell that it traces. */
	if (pid == getpid() || !g_hash_table_add(search->known, GINT_TO_POINTER(pid)) ||
	    is_out_of_bounds(tree, search, pid))
		return;
	if (tree->processes->len >= MOST_PROCESSES)
		tree->uncounted++;
	else if (search->at_once ||
	         g_hash_table_contains(search->seen_before, GINT_TO_POINTER(pid)))
		process = open_process(pid);
	if (process)
		g_ptr_array_add(tree->processes, new_job_process(tree, process, false));
	else
		g_hash_table_add(tree->candidates, GINT_TO_POINTER(pid));
}

/* The kernel has noted each fork, so those whose parent has gone are found too. */
static void consider_members(struct process_tree *tree, struct search *search)
{
	g_autoptr(GArray) members = kernel__read_table(tree->tracer->kernel, TABLE_MEMBERS, 0);

	array_for_each (struct member_entry, entry, members) {
		pid_t pid = (pid_t)entry->key.address;

		if (entry->member.job != tree->job ||
		    g_hash_table_contains(search->known, GINT_TO_POINTER(pid)))
			continue;
		if (process__started_ticks(pid) == entry->member.started_ticks)
			consider(tree, search, pid);
		else
			kernel__delete(tree->tracer->kernel, TABLE_MEMBERS, &entry->key);
	}
}

static void adopt(struct process_tree *tree, bool at_once)
{
	g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL), seen_before = tree->candidates;
	struct search search = {known, seen_before, NULL, at_once};

	tree->candidates = g_hash_table_new(NULL, NULL);
	tree->uncounted = 0;
	ptr_array_for_each (struct job_process, job_process, tree->processes)
		g_hash_table_add(known, GINT_TO_POINTER(job_process->process->pid));
	/* Listing children costs a read for each thread, and at rest the kernel's notes will do. */
	for (size_t i = 0; i < tree->processes->len && (at_once || !tree->is_resting); i++) {
		struct job_process *job_process = tree->processes->pdata[i];
		g_autoptr(GArray) children = array_of(pid_t);

		process__children(job_process->process, children);
		job_process->children = (int)children->len;
		array_for_each (pid_t, pid, children)
			consider(tree, &search, *pid);
	}
	consider_members(tree, &search);
	g_clear_pointer(&search.in_cgroup, g_hash_table_unref);
}

void process_tree__init(struct process_tree *tree, struct process *root)
{
	tree->code.catalog = catalog__new();
	tree->code.sites = sites__new(catalog__modules(tree->code.catalog));
	tree->job = root->generation;
	tree->processes = g_ptr_array_new();
	tree->tracees = g_ptr_array_new();
	tree->candidates = g_hash_table_new(NULL, NULL);
	g_ptr_array_add(tree->processes, new_job_process(tree, root, true));
	adopt(tree, true);
}

void process_tree__clear(struct process_tree *tree)
{
	g_autoptr(GArray) members = NULL;

	ptr_array_for_each (struct job_process, job_process, tree->processes)
		free_job_process(tree, job_process);
	members = kernel__read_table(tree->tracer->kernel, TABLE_MEMBERS, 0);
	array_for_each (struct member_entry, entry, members)
		if (entry->member.job == tree->job)
			kernel__delete(tree->tracer->kernel, TABLE_MEMBERS, &entry->key);
	g_ptr_array_unref(tree->processes);
	g_ptr_array_unref(tree->tracees);
	g_hash_table_unref(tree->candidates);
	sites__free(tree->code.sites);
	catalog__free(tree->code.catalog);
}

void process_tree__set_resting(struct process_tree *tree, bool is_resting)
{
	tree->is_resting = is_resting;
	ptr_array_for_each (struct tracee, tracee, tree->tracees) {
		if (is_resting) {
			tracee__rest(tracee);
		} else {
			tracee__note_new_code(tracee);
			tracee__wake(tracee, tree->is_exact);
		}
	}
}

void process_tree__limit_entries(const struct process_tree *tree, int64_t most_entries)
{
	int64_t left = most_entries;

	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		left -= probes__shared(tracee->probes)->entries;
	ptr_array_for_each (struct tracee, tracee, tree->tracees) {
		volatile struct probe_process *shared = probes__shared(tracee->probes);

		shared->most_entries = MAX(shared->entries + left / (int64_t)tree->tracees->len, 1);
	}
}

void process_tree__update(struct process_tree *tree)
{
	tree->has_ended = !process__is_alive(process_tree__root(tree));
	if (tree->has_ended)
		return;
	for (size_t i = tree->processes->len; i--;) {
		struct job_process *job_process = tree->processes->pdata[i];
		struct process *successor = NULL;

		if (process__is_current(job_process->process)) {
			process__follow_threads(job_process->process);
			continue;
		}
		if (process__is_alive(job_process->process))
			successor = open_process(job_process->process->pid);
		/* The root is in the middle of an exec or an exit; the next update will tell. */
		if (!successor && !i)
			continue;
		free_job_process(tree, job_process);
		if (successor)
			tree->processes->pdata[i] = new_job_process(tree, successor, !i);
		else
			g_ptr_array_remove_index(tree->processes, i);
	}
	adopt(tree, false);
}

void process_tree__count_drops(const struct process_tree *tree, struct expenses *expenses)
{
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		expenses->dropped[kind] = tree->dropped[kind];
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		add_drops(tracee, expenses->dropped);
	expenses->untraced_processes = tree->uncounted + tree->processes->len - tree->tracees->len;
}

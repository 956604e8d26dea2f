#include "session/process_tree.h"

#include "inspect/cgroup.h"

/* For the main processes of other jobs, and for the successor of one that execs. */
#define KEPT_SLOTS 64
#define MOST_KIN   4096

const struct process *tree__root(const struct tree *tree)
{
	return ((const struct kin *)tree->kin->pdata[0])->process;
}

struct tracee *tree__find(const struct tree *tree, uint32_t generation)
{
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (tracee->process->generation == generation)
			return tracee;
	return NULL;
}

static struct kin *new_kin(struct tree *tree, struct process *process, bool is_root)
{
	struct kin *kin = g_new0(struct kin, 1);

	kin->process = process;
	if (is_root ||
	    ((!tree->owner || process->owner == tree->owner) && tree->tracees->len < MOST_TRACEES &&
	     kernel__free_slots(tree->toolkit->kernel) > KEPT_SLOTS))
		kin->tracee = tracee__new(tree->toolkit, &tree->code, process);
	if (kin->tracee)
		g_ptr_array_add(tree->tracees, kin->tracee);
	if (kin->tracee && !tree->is_resting)
		tracee__wake(kin->tracee, tree->is_exact);
	kernel__enrol(tree->toolkit->kernel, process, tree->job,
	              kin->tracee ? probes__slot(kin->tracee->probes) : MAX_PROCESSES);
	return kin;
}

static void add_drops(const struct tracee *tracee, uint64_t dropped[DROP_KINDS])
{
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		dropped[kind] += probes__shared(tracee->probes)->dropped[kind];
}

static void free_kin(struct tree *tree, struct kin *kin)
{
	kernel__delete(tree->toolkit->kernel, TABLE_MEMBERS,
	               &(struct block_key){.address = kin->process->pid});
	if (kin->tracee) {
		add_drops(kin->tracee, tree->dropped);
		g_ptr_array_remove(tree->tracees, kin->tracee);
	}
	g_clear_pointer(&kin->mapped_files, g_hash_table_unref);
	tracee__free(kin->tracee);
	process__free(kin->process);
	g_free(kin);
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

static bool is_out_of_bounds(const struct tree *tree, struct search *search, pid_t pid)
{
	struct member member;

	if (kernel__find_member(tree->toolkit->kernel, pid, &member) && member.job != tree->job &&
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
static void consider(struct tree *tree, struct search *search, pid_t pid)
{
	struct process *process = NULL;

	/* memtrace may have been started from the shell that it traces. */
	if (pid == getpid() || !g_hash_table_add(search->known, GINT_TO_POINTER(pid)) ||
	    is_out_of_bounds(tree, search, pid))
		return;
	if (tree->kin->len >= MOST_KIN)
		tree->uncounted++;
	else if (search->at_once ||
	         g_hash_table_contains(search->seen_before, GINT_TO_POINTER(pid)))
		process = open_process(pid);
	if (process)
		g_ptr_array_add(tree->kin, new_kin(tree, process, false));
	else
		g_hash_table_add(tree->candidates, GINT_TO_POINTER(pid));
}

/* The kernel has noted each fork, so those whose parent has gone are found too. */
static void consider_members(struct tree *tree, struct search *search)
{
	g_autoptr(GArray) members = kernel__read_table(tree->toolkit->kernel, TABLE_MEMBERS, 0);

	array_for_each (struct member_entry, entry, members) {
		pid_t pid = (pid_t)entry->key.address;

		if (entry->member.job != tree->job ||
		    g_hash_table_contains(search->known, GINT_TO_POINTER(pid)))
			continue;
		if (process__started_ticks(pid) == entry->member.started_ticks)
			consider(tree, search, pid);
		else
			kernel__delete(tree->toolkit->kernel, TABLE_MEMBERS, &entry->key);
	}
}

static void adopt(struct tree *tree, bool at_once)
{
	g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL), seen_before = tree->candidates;
	struct search search = {known, seen_before, NULL, at_once};

	tree->candidates = g_hash_table_new(NULL, NULL);
	tree->uncounted = 0;
	ptr_array_for_each (struct kin, kin, tree->kin)
		g_hash_table_add(known, GINT_TO_POINTER(kin->process->pid));
	/* Listing children costs a read for each thread, and at rest the kernel's notes will do. */
	for (size_t i = 0; i < tree->kin->len && (at_once || !tree->is_resting); i++) {
		struct kin *kin = tree->kin->pdata[i];
		g_autoptr(GArray) children = array_of(pid_t);

		process__children(kin->process, children);
		kin->children = (int)children->len;
		array_for_each (pid_t, pid, children)
			consider(tree, &search, *pid);
	}
	consider_members(tree, &search);
	g_clear_pointer(&search.in_cgroup, g_hash_table_unref);
}

void tree__init(struct tree *tree, struct process *root)
{
	tree->code.catalog = catalog__new();
	tree->code.sites = sites__new(catalog__modules(tree->code.catalog));
	tree->job = root->generation;
	tree->kin = g_ptr_array_new();
	tree->tracees = g_ptr_array_new();
	tree->candidates = g_hash_table_new(NULL, NULL);
	g_ptr_array_add(tree->kin, new_kin(tree, root, true));
	adopt(tree, true);
}

void tree__clear(struct tree *tree)
{
	g_autoptr(GArray) members = NULL;

	ptr_array_for_each (struct kin, kin, tree->kin)
		free_kin(tree, kin);
	members = kernel__read_table(tree->toolkit->kernel, TABLE_MEMBERS, 0);
	array_for_each (struct member_entry, entry, members)
		if (entry->member.job == tree->job)
			kernel__delete(tree->toolkit->kernel, TABLE_MEMBERS, &entry->key);
	g_ptr_array_unref(tree->kin);
	g_ptr_array_unref(tree->tracees);
	g_hash_table_unref(tree->candidates);
	sites__free(tree->code.sites);
	catalog__free(tree->code.catalog);
}

void tree__set_resting(struct tree *tree, bool is_resting)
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

void tree__limit_entries(const struct tree *tree, int64_t most_entries)
{
	int64_t left = most_entries;

	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		left -= probes__shared(tracee->probes)->entries;
	ptr_array_for_each (struct tracee, tracee, tree->tracees) {
		volatile struct probe_process *shared = probes__shared(tracee->probes);

		shared->most_entries = MAX(shared->entries + left / (int64_t)tree->tracees->len, 1);
	}
}

void tree__update(struct tree *tree)
{
	tree->has_ended = !process__is_alive(tree__root(tree));
	if (tree->has_ended)
		return;
	for (size_t i = tree->kin->len; i--;) {
		struct kin *kin = tree->kin->pdata[i];
		struct process *successor = NULL;

		if (process__is_current(kin->process)) {
			process__follow_threads(kin->process);
			continue;
		}
		if (process__is_alive(kin->process))
			successor = open_process(kin->process->pid);
		/* The root is in the middle of an exec or an exit; the next update will tell. */
		if (!successor && !i)
			continue;
		free_kin(tree, kin);
		if (successor)
			tree->kin->pdata[i] = new_kin(tree, successor, !i);
		else
			g_ptr_array_remove_index(tree->kin, i);
	}
	adopt(tree, false);
}

void tree__count_drops(const struct tree *tree, struct expenses *expenses)
{
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		expenses->dropped[kind] = tree->dropped[kind];
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		add_drops(tracee, expenses->dropped);
	expenses->untraced_processes = tree->uncounted + tree->kin->len - tree->tracees->len;
}

#include "trace/tree.h"

/* Half of the slots stay free, so that each rests between two processes. */
#define MOST_TRACEES (MAX_PROCESSES / 2)
#define MOST_KIN     4096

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

static struct kin *new_kin(struct tree *tree, struct process *process)
{
	struct kin *kin = g_new0(struct kin, 1);

	kin->process = process;
	if (tree->tracees->len < MOST_TRACEES)
		kin->tracee = tracee__new(tree->toolkit, process, tree->is_exact);
	if (kin->tracee)
		g_ptr_array_add(tree->tracees, kin->tracee);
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
	bool at_once;
};

/*
 * After the start, a process is taken on only when it is seen for the second time. Most that are
 * seen once are short commands, and until its exec such a child may share its parent's memory.
 */
static void consider(struct tree *tree, const struct search *search, pid_t pid)
{
	struct process *process = NULL;

	/* memtrace may have been started from the shell that it traces. */
	if (pid == getpid() || !g_hash_table_add(search->known, GINT_TO_POINTER(pid)))
		return;
	if (tree->kin->len >= MOST_KIN)
		tree->uncounted++;
	else if (search->at_once ||
	         g_hash_table_contains(search->seen_before, GINT_TO_POINTER(pid)))
		process = open_process(pid);
	if (process)
		g_ptr_array_add(tree->kin, new_kin(tree, process));
	else
		g_hash_table_add(tree->candidates, GINT_TO_POINTER(pid));
}

/* The kernel has noted each fork, so those whose parent has gone are found too. */
static void consider_members(struct tree *tree, const struct search *search)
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
	struct search search = {known, seen_before, at_once};

	tree->candidates = g_hash_table_new(NULL, NULL);
	tree->uncounted = 0;
	ptr_array_for_each (struct kin, kin, tree->kin)
		g_hash_table_add(known, GINT_TO_POINTER(kin->process->pid));
	for (size_t i = 0; i < tree->kin->len; i++) {
		struct kin *kin = tree->kin->pdata[i];
		g_autoptr(GArray) children = array_of(pid_t);

		process__children(kin->process, children);
		kin->children = (int)children->len;
		array_for_each (pid_t, pid, children)
			consider(tree, &search, *pid);
	}
	consider_members(tree, &search);
}

void tree__init(struct tree *tree, struct toolkit *toolkit, struct process *root, bool is_exact)
{
	*tree = (struct tree){
		.toolkit = toolkit,
		.is_exact = is_exact,
		.job = root->generation,
		.kin = g_ptr_array_new(),
		.tracees = g_ptr_array_new(),
		.candidates = g_hash_table_new(NULL, NULL),
	};
	g_ptr_array_add(tree->kin, new_kin(tree, root));
	adopt(tree, true);
}

void tree__clear(struct tree *tree)
{
	ptr_array_for_each (struct kin, kin, tree->kin)
		free_kin(tree, kin);
	g_ptr_array_unref(tree->kin);
	g_ptr_array_unref(tree->tracees);
	g_hash_table_unref(tree->candidates);
}

void tree__update(struct tree *tree)
{
	tree->has_ended = !process__is_alive(tree__root(tree));
	if (tree->has_ended)
		return;
	for (size_t i = tree->kin->len; i--;) {
		struct kin *kin = tree->kin->pdata[i];
		struct process *successor = NULL;

		if (process__is_current(kin->process))
			continue;
		if (process__is_alive(kin->process))
			successor = open_process(kin->process->pid);
		/* The root is in the middle of an exec or an exit; the next update will tell. */
		if (!successor && !i)
			continue;
		free_kin(tree, kin);
		if (successor)
			tree->kin->pdata[i] = new_kin(tree, successor);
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

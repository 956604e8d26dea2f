#include "trace/tree.h"

/* Half of the slots stay free, so that each rests between two processes. */
#define MOST_TRACEES (MAX_PROCESSES / 2)

struct tracee *tree__root(const struct tree *tree)
{
	return tree->tracees->pdata[0];
}

struct tracee *tree__find(const struct tree *tree, uint32_t generation)
{
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (tracee->process->generation == generation)
			return tracee;
	return NULL;
}

static bool is_traced(const struct tree *tree, pid_t pid)
{
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (tracee->process->pid == pid)
			return true;
	return false;
}

static bool is_listed(const GArray *pids, pid_t wanted)
{
	array_for_each (pid_t, pid, pids)
		if (*pid == wanted)
			return true;
	return false;
}

static struct tracee *open_tracee(struct tree *tree, pid_t pid)
{
	struct process *process;
	struct error ignored;

	return process__open(pid, &process, &ignored)
	               ? NULL
	               : tracee__new(tree->toolkit, process, tree->is_exact);
}

/*
 * After the start, a child is taken on only when it is seen for the second time. Most that are
 * seen once are short commands, and until its exec such a child may share its parent's memory.
 */
static void adopt_children(struct tree *tree, bool at_once)
{
	g_autoptr(GArray) seen_before = g_steal_pointer(&tree->candidates);

	tree->candidates = array_of(pid_t);
	tree->untraced = 0;
	for (size_t i = 0; i < tree->tracees->len; i++) {
		g_autoptr(GArray) children = array_of(pid_t);

		process__children(((struct tracee *)tree->tracees->pdata[i])->process, children);
		array_for_each (pid_t, pid, children) {
			struct tracee *tracee = NULL;

			/* memtrace may have been started from the shell that it traces. */
			if (*pid == getpid() || is_traced(tree, *pid))
				continue;
			if (tree->tracees->len >= MOST_TRACEES)
				tree->untraced++;
			else if (at_once || is_listed(seen_before, *pid))
				tracee = open_tracee(tree, *pid);
			if (tracee)
				g_ptr_array_add(tree->tracees, tracee);
			else if (tree->candidates->len < MOST_TRACEES)
				g_array_append_val(tree->candidates, *pid);
		}
	}
}

void tree__init(struct tree *tree, struct toolkit *toolkit, struct process *root, bool is_exact)
{
	*tree = (struct tree){
		.toolkit = toolkit,
		.is_exact = is_exact,
		.tracees = g_ptr_array_new_with_free_func((GDestroyNotify)tracee__free),
		.candidates = array_of(pid_t),
	};
	g_ptr_array_add(tree->tracees, tracee__new(toolkit, root, is_exact));
	adopt_children(tree, true);
}

void tree__clear(struct tree *tree)
{
	g_ptr_array_unref(tree->tracees);
	g_array_unref(tree->candidates);
}

static void add_drops(const struct tracee *tracee, uint64_t dropped[DROP_KINDS])
{
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		dropped[kind] += probes__shared(tracee->probes)->dropped[kind];
}

void tree__update(struct tree *tree)
{
	tree->has_ended = !process__is_alive(tree__root(tree)->process);
	if (tree->has_ended)
		return;
	for (size_t i = tree->tracees->len; i--;) {
		struct tracee *tracee = tree->tracees->pdata[i], *successor = NULL;

		if (process__is_current(tracee->process))
			continue;
		if (process__is_alive(tracee->process))
			successor = open_tracee(tree, tracee->process->pid);
		/* The root is in the middle of an exec or an exit; the next update will tell. */
		if (!successor && !i)
			continue;
		add_drops(tracee, tree->dropped);
		g_ptr_array_remove_index(tree->tracees, i);
		if (successor)
			g_ptr_array_insert(tree->tracees, (int)i, successor);
	}
	adopt_children(tree, false);
}

void tree__count_drops(const struct tree *tree, struct expenses *expenses)
{
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		expenses->dropped[kind] = tree->dropped[kind];
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		add_drops(tracee, expenses->dropped);
	expenses->untraced_processes = tree->untraced;
}

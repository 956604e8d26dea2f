#include "cli/own_jobs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#include "agent/config.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/invoker.h"
#include "inspect/process.h"

#define MOST_LISTED   20
#define COMMAND_WIDTH 64
/* Pids are reused while /proc is read, so a chain of parents can be a loop. */
#define MOST_ANCESTORS 256

struct candidate {
	int pid, parent;
	bool has_framework;
	/* With its descendants, if it is a job's main process. */
	int processes;
	int64_t bytes;
};

static char *read_of(int pid, const char *name)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);

	return file__read(AT_FDCWD, path);
}

/* By the libraries that the agent looks for. */
static bool has_framework(int pid, char **patterns)
{
	g_autofree char *maps = read_of(pid, "maps");
	char *rest = maps;

	for (const char *line; (line = strsep(&rest, "\n"));) {
		const char *path = strchr(line, '/');

		for (char **pattern = patterns; path && *pattern; pattern++)
			if (!fnmatch(*pattern, text__basename(path), FNM_NOESCAPE) ||
			    !fnmatch(*pattern, path, FNM_NOESCAPE))
				return true;
	}
	return false;
}

/* Returns struct candidate by pid. */
static GHashTable *processes_of(uid_t uid)
{
	g_autoptr(GArray) pids =
		process__numbers_in(&(struct process){.proc_fd = AT_FDCWD}, "/proc");
	GHashTable *all = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct config *config = config__new();

	array_for_each (int, pid, pids) {
		g_autofree char *status = read_of(*pid, "status");
		struct candidate one = {.pid = *pid, .parent = (int)file__number(status, "PPid")};

		if (!file__field(status, "RssAnon") || file__number(status, "Uid") != uid ||
		    *pid == getpid())
			continue;
		one.has_framework = has_framework(*pid, config->match_libraries);
		g_hash_table_insert(all, GINT_TO_POINTER(*pid), g_memdup2(&one, sizeof(one)));
	}
	config__free(config);
	return all;
}

/* Its eldest ancestor with a framework, which may be itself. Or NULL. */
static struct candidate *main_process_of(GHashTable *all, struct candidate *one)
{
	struct candidate *eldest = NULL;

	for (int i = 0; one && i < MOST_ANCESTORS; i++) {
		eldest = one->has_framework ? one : eldest;
		one = g_hash_table_lookup(all, GINT_TO_POINTER(one->parent));
	}
	return eldest;
}

/* Pages that a fork has left shared count once. */
static int64_t bytes_of(int pid)
{
	g_autofree char *shares = read_of(pid, "smaps_rollup"), *status = read_of(pid, "status");

	if (file__field(shares, "Pss_Anon"))
		return file__number(shares, "Pss_Anon") + file__number(shares, "Pss_Shmem") +
		       file__number(shares, "SwapPss");
	return file__number(status, "RssAnon") + file__number(status, "RssShmem") +
	       file__number(status, "VmSwap");
}

/* Without the folders of the program and its script. */
static char *command_of(int pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", pid), *printable = NULL;
	auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
	g_autoptr(GString) command = g_string_new(NULL);
	char words[4096] = "";
	ssize_t length = fd < 0 ? 0 : read(fd, words, sizeof(words) - 1);

	for (const char *word = words; word < words + length; word += strlen(word) + 1)
		g_string_append_printf(command, word == words ? "%s" : " %s",
		                       word == words || g_str_has_suffix(word, ".py")
		                               ? text__basename(word)
		                               : word);
	printable = text__printable(command->str);
	if (g_utf8_strlen(printable, -1) <= COMMAND_WIDTH)
		return g_steal_pointer(&printable);
	*g_utf8_offset_to_pointer(printable, COMMAND_WIDTH - 3) = '\0';
	return g_strconcat(printable, "...", NULL);
}

static int compare_jobs(const void *left, const void *right)
{
	const struct candidate *a = *(struct candidate *const *)left,
			       *b = *(struct candidate *const *)right;

	return COMPARE(b->bytes, a->bytes) ?: COMPARE(a->pid, b->pid);
}

void own_jobs__print(FILE *out)
{
	uid_t invoker = invoker__find().uid;
	g_autoptr(GHashTable) all = processes_of(invoker == (uid_t)-1 ? getuid() : invoker);
	g_autoptr(GPtrArray) jobs = g_ptr_array_new();
	GHashTableIter iterator;
	struct candidate *one;

	g_hash_table_iter_init(&iterator, all);
	while (g_hash_table_iter_next(&iterator, NULL, (void **)&one)) {
		struct candidate *job = main_process_of(all, one);

		if (job && !job->processes++)
			g_ptr_array_add(jobs, job);
		if (job)
			job->bytes += bytes_of(one->pid);
	}
	g_ptr_array_sort(jobs, compare_jobs);
	if (jobs->len)
		fputs("\nYour training jobs:\n      PID     MEMORY  PROCESSES  COMMAND\n", out);
	for (size_t i = 0; i < MIN(jobs->len, MOST_LISTED); i++) {
		const struct candidate *job = jobs->pdata[i];
		g_autofree char *command = command_of(job->pid);

		fprintf(out, "  %7d  %9s  %9d  %s\n", job->pid,
		        units__bytes((double)job->bytes).text, job->processes, command);
	}
	if (jobs->len > MOST_LISTED)
		fprintf(out, "  and %u smaller ones\n", jobs->len - MOST_LISTED);
}

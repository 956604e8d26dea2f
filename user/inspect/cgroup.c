#include "inspect/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/file.h"

#define MAX_DEPTH 32

static bool lists_memory(const char *commas)
{
	g_auto(GStrv) names = g_strsplit(commas, ",", -1);

	return g_strv_contains((const char *const *)names, "memory");
}

/* The memory controller is in a v1 hierarchy if one lists it, and otherwise in v2. */
static char *find_cgroup_path(const char *cgroups, bool *is_v1)
{
	g_auto(GStrv) lines = g_strsplit(cgroups, "\n", -1);
	char *path = NULL;

	*is_v1 = false;
	for (char **line = lines; *line && !*is_v1; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3);

		if (g_strv_length(fields) < 3)
			continue;
		*is_v1 = lists_memory(fields[1]);
		if (*is_v1 || !*fields[1]) {
			g_free(path);
			path = g_strdup(fields[2]);
		}
	}
	return path;
}

static char *folder_in_mount(const char *line, const char *path, bool is_v1)
{
	const char *dash = strstr(line, " - ");
	g_auto(GStrv) before = g_strsplit(line, " ", 6);
	g_auto(GStrv) after = g_strsplit(dash ? dash + 3 : "", " ", 3);
	g_autofree char *root = NULL, *mount_point = NULL;
	size_t skipped;

	if (g_strv_length(before) < 6 || g_strv_length(after) < 3 ||
	    strcmp(after[0], is_v1 ? "cgroup" : "cgroup2") != 0 ||
	    (is_v1 && !lists_memory(after[2])))
		return NULL;
	root = g_strcompress(before[3]);
	mount_point = g_strcompress(before[4]);
	skipped = strcmp(root, "/") ? strlen(root) : 0;
	if (strncmp(path, root, skipped) != 0 || (path[skipped] && path[skipped] != '/'))
		return NULL;
	return g_strconcat(mount_point, path + skipped, NULL);
}

char *cgroup__memory_folder(const char *cgroups, const char *mountinfo)
{
	g_auto(GStrv) lines = g_strsplit(mountinfo, "\n", -1);
	bool is_v1;
	g_autofree char *path = find_cgroup_path(cgroups, &is_v1);
	char *folder = NULL;

	/* A cgroup outside our cgroup namespace is not mounted here. */
	if (!path || g_str_has_prefix(path, "/.."))
		return NULL;
	for (char **line = lines; *line && !folder; line++)
		folder = folder_in_mount(*line, path, is_v1);
	return folder;
}

bool cgroup__may_be_limited(const char *cgroups)
{
	bool is_v1;
	g_autofree char *path = find_cgroup_path(cgroups, &is_v1);

	return path && strcmp(path, "/") != 0;
}

void cgroup__share_namespace_of_init(void)
{
	auto_close int fd = open("/proc/1/ns/cgroup", O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		setns(fd, CLONE_NEWCGROUP);
}

bool cgroup__is_one(const char *folder)
{
	struct statfs mount;

	return g_file_test(folder, G_FILE_TEST_IS_DIR) && !statfs(folder, &mount) &&
	       (mount.f_type == CGROUP_SUPER_MAGIC || mount.f_type == CGROUP2_SUPER_MAGIC);
}

static void add_pids(int parent_fd, const char *name, int depth, GHashTable *pids)
{
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	g_autofree char *list = folder ? file__read(fd, "cgroup.procs") : NULL;
	const struct dirent *entry;

	if (!folder)
		return;
	for (char *at = list; at && g_ascii_isdigit(*at); at += *at == '\n') {
		int pid = (int)g_ascii_strtoll(at, &at, 10);

		/* One in a pid namespace that we cannot see is listed as 0. */
		if (pid)
			g_hash_table_add(pids, GINT_TO_POINTER(pid));
	}
	while (depth < MAX_DEPTH && (entry = readdir(folder)))
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			add_pids(fd, entry->d_name, depth + 1, pids);
	closedir(folder);
}

GHashTable *cgroup__pids(const char *folder)
{
	GHashTable *pids = g_hash_table_new(NULL, NULL);

	add_pids(AT_FDCWD, folder, 0, pids);
	return pids;
}

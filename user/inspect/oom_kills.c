#include "inspect/oom_kills.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"

int64_t oom_kills__of_machine(void)
{
	g_autofree char *counters = file__read(AT_FDCWD, "/proc/vmstat");

	return file__number(counters, "oom_kill");
}

int64_t oom_kills__of_cgroup(const char *folder)
{
	static const char *const names[] = {"memory.events", "memory.oom_control"};

	for (size_t i = 0; folder && i < G_N_ELEMENTS(names); i++) {
		g_autofree char *path = g_build_filename(folder, names[i], NULL),
				*counters = file__read(AT_FDCWD, path);

		if (file__field(counters, "oom_kill"))
			return file__number(counters, "oom_kill");
	}
	return -1;
}

char *oom_kills__find_counter(const char *folder)
{
	g_autofree char *path = g_strdup(folder ?: "");

	for (char *end = path + strlen(path); end && end > path; end = strrchr(path, '/')) {
		*end = 0;
		if (oom_kills__of_cgroup(path) >= 0)
			return g_steal_pointer(&path);
	}
	return NULL;
}

#include "inspect/yama.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/program.h"

enum yama_scope yama__scope(void)
{
	g_autofree char *text = file__read(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope");

	return text ? MIN(g_ascii_strtoull(text, NULL, 10), YAMA_NOBODY) : YAMA_ANY;
}

static char *write_remedy(enum yama_scope scope)
{
	switch (scope) {
	case YAMA_DESCENDANTS:
		return g_strdup_printf(
			"With kernel.yama.ptrace_scope=1, start the job as `memtrace -- COMMAND`, "
			"or "
			"have each of its processes call ctypes.CDLL(None).prctl(0x59616d61, "
			"ctypes.c_ulong(-1)) to permit it, or use `%s`.",
			program__with_sudo());
	case YAMA_ADMIN_ONLY:
		return g_strdup_printf("With kernel.yama.ptrace_scope=2, only `%s` may read it.",
		                       program__with_sudo());
	case YAMA_NOBODY:
		return g_strdup("With kernel.yama.ptrace_scope=3, not even root may read it. Boot "
		                "with a lower value.");
	default:
		return g_strdup_printf("A security module such as AppArmor or SELinux forbids it. "
		                       "Have it allow ptrace, or use `%s`.",
		                       program__with_sudo());
	}
}

const char *yama__remedy(void)
{
	static char *remedies[YAMA_NOBODY + 1];
	enum yama_scope scope = yama__scope();

	remedies[scope] = remedies[scope] ?: write_remedy(scope);
	return remedies[scope];
}

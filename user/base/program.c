#include "base/program.h"

#include <string.h>

#include "base/base.h"
#include "base/text.h"

#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._+-@"

const char *program__with_sudo(void)
{
	static char *command;
	g_autofree char *path = NULL, *printable = NULL, *quoted = NULL;

	if (command)
		return command;
	path = g_file_read_link("/proc/self/exe", NULL);
	printable = text__printable(path ?: "memtrace");
	quoted = printable[strspn(printable, PLAIN_CHARACTERS)] ? g_shell_quote(printable) : NULL;
	command = g_strconcat("sudo ", quoted ?: printable, NULL);
	return command;
}

const char *program__privileges_remedy(void)
{
	static char *remedy;

	remedy = remedy
	                 ?: g_strdup_printf(
				    "Run it as `%s`, or give the container CAP_SYS_ADMIN and "
				    "CAP_SYS_PTRACE. `memtrace doctor` checks each requirement.",
				    program__with_sudo());
	return remedy;
}

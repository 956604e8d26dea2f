/* Chooses the command, and turns its result into an exit status. */
#include <stdio.h>

#include "cli/attach.h"
#include "cli/replay.h"
#include "cli/status.h"

static void log_debug(const char *domain, GLogLevelFlags level, const char *message, void *unused)
{
	(void)domain, (void)level, (void)unused;
	if (g_getenv("MEMTRACE_DEBUG"))
		fprintf(stderr, "memtrace: %s\n", message);
}

int main(int argc, char **argv)
{
	struct options options;
	struct error error;

	g_log_set_handler(NULL, G_LOG_LEVEL_DEBUG, log_debug, NULL);
	if (options__parse(argc, argv, &options, &error)) {
		error__print(&error);
		return STATUS_USAGE;
	}
	if (options.wants_help) {
		fputs(options_help, stdout);
		return STATUS_DONE;
	}
	if (!options.is_replay)
		return attach__run(&options);
	if (replay__run(&options, &error)) {
		error__print(&error);
		return STATUS_FAILED;
	}
	return STATUS_DONE;
}

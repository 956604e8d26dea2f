#include "cli/recorder.h"

#include <stdio.h>

#include "base/text.h"
#include "cli/invoker.h"
#include "model/history.h"

#define MOST_NAMES 1000

int keeper__open(struct keeper *keeper, const char *path, struct error *error)
{
	struct invoker invoker = invoker__find();

	return writer__create(path, invoker.uid, invoker.gid, &keeper->writer, error);
}

void keeper__close(struct keeper *keeper)
{
	g_clear_pointer(&keeper->writer, writer__free);
}

void keeper__update(struct keeper *keeper, const GPtrArray *history, const struct run *run)
{
	struct error error;

	if (!keeper->writer || !history->len ||
	    (history__latest(history)->id == keeper->written_id && !run->ending))
		return;
	keeper->written_id = history__latest(history)->id;
	if (!writer__update(keeper->writer, history, run, &error))
		return;
	error__print(&error);
	fputs("  The recording has stopped; tracing goes on.\n", stderr);
	keeper__close(keeper);
}

static void open_dump(struct keeper *keeper, const char *folder, int pid)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_local();
	g_autofree char *when = g_date_time_format(now, "%Y%m%d-%H%M%S");
	struct error error;
	int err = -EEXIST;

	for (int tries = 1; err == -EEXIST && tries < MOST_NAMES; tries++) {
		g_autofree char *path = g_strdup_printf(tries > 1 ? "%s/memtrace-%d-%s-%d.mtrace"
		                                                  : "%s/memtrace-%d-%s.mtrace",
		                                        folder, pid, when, tries);

		err = keeper__open(keeper, path, &error);
	}
	if (err)
		error__print(&error);
}

void keeper__dump(struct keeper *keeper, const GPtrArray *history, const struct run *run,
                  bool goes_on)
{
	static const char *const folders[] = {".", "/var/tmp"};
	g_autofree char *path = NULL;

	keeper__update(keeper, history, run);
	goes_on |= keeper->writer != NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(folders) && !keeper->writer; i++) {
		open_dump(keeper, folders[i], history__latest(history)->pid);
		keeper->written_id = 0;
		keeper__update(keeper, history, run);
	}
	if (!keeper->writer)
		return;
	path = text__printable(writer__path(keeper->writer));
	fprintf(stderr,
	        "memtrace: saved %s\n  Open it with `memtrace report FILE`, or add `--format html` "
	        "for a page.\n",
	        path);
	if (!goes_on)
		keeper__close(keeper);
}

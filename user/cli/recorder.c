#include "cli/recorder.h"

#include "base/text.h"
#include "model/history.h"

#define MOST_NAMES 1000

int recorder__open(struct recorder *recorder, const char *path, struct error *error)
{
	return writer__create(dump_helper__file(recorder->helper, path), &recorder->writer, error);
}

void recorder__clear(struct recorder *recorder)
{
	g_clear_pointer(&recorder->writer, writer__free);
	g_clear_pointer(&recorder->helper, dump_helper__free);
}

void recorder__update(struct recorder *recorder, const GPtrArray *history, const struct run *run)
{
	struct error error;

	if (!recorder->writer || !history->len ||
	    (history__latest(history)->id == recorder->written_id && !run->ending))
		return;
	recorder->written_id = history__latest(history)->id;
	if (!writer__update(recorder->writer, history, run, &error))
		return;
	report_output__tell(recorder->output, error__text(&error));
	report_output__tell(recorder->output,
	                    g_strdup("  The recording has stopped; tracing goes on.\n"));
	g_clear_pointer(&recorder->writer, writer__free);
}

static void open_dump(struct recorder *recorder, const char *folder, int pid)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_local();
	g_autofree char *when = g_date_time_format(now, "%Y%m%d-%H%M%S");
	struct error error;
	int err = -EEXIST;

	for (int tries = 1; err == -EEXIST && tries < MOST_NAMES; tries++) {
		g_autofree char *path = g_strdup_printf(tries > 1 ? "%s/memtrace-%d-%s-%d.mtrace"
		                                                  : "%s/memtrace-%d-%s.mtrace",
		                                        folder, pid, when, tries);

		err = recorder__open(recorder, path, &error);
	}
	if (err)
		report_output__tell(recorder->output, error__text(&error));
}

void recorder__dump(struct recorder *recorder, const GPtrArray *history, const struct run *run,
                    bool goes_on)
{
	g_autofree char *path = NULL;

	recorder__update(recorder, history, run);
	goes_on |= recorder->writer != NULL;
	for (size_t i = 0; i < DUMP_FOLDERS && !recorder->writer; i++) {
		open_dump(recorder, dump_folders[i], history__latest(history)->pid);
		recorder->written_id = 0;
		recorder__update(recorder, history, run);
	}
	if (!recorder->writer)
		return;
	path = text__printable(writer__path(recorder->writer));
	recorder->has_saved_end = run->ending;
	report_output__tell(recorder->output,
	                    g_strdup_printf("memtrace: saved %s\n  Open it with `memtrace report "
	                                    "FILE`, or add `--format html` "
	                                    "for a page.\n",
	                                    path));
	if (!goes_on)
		g_clear_pointer(&recorder->writer, writer__free);
}

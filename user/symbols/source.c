#include "symbols/source.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "symbols/notebook.h"

#define MAX_SOURCE_BYTES (4 << 20)
#define MAX_LINE_BYTES   200
/* A process's start time is only known to a clock tick. */
#define START_SLACK_S 0.05

static char *read_unchanged(const struct process *process, const char *path)
{
	auto_close int fd = process__open_file(process, JOB_FILE_REGULAR, path);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) ||
	    (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9 >
	            process->started_unix_s + START_SLACK_S)
		return NULL;
	return file__read_fd(fd, MAX_SOURCE_BYTES);
}

static char *line_of(const char *text, int line)
{
	const char *at = text && g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text;

	/* Python ends a line at LF, CRLF or CR. */
	for (; at && *at && line > 1; line--) {
		at += strcspn(at, "\r\n");
		at += at[0] == '\r' && at[1] == '\n' ? 2 : *at != 0;
	}
	if (!at || !*at)
		return NULL;
	at += strspn(at, " \t");
	return g_strdelimit(g_strndup(at, MIN(strcspn(at, "\r\n"), MAX_LINE_BYTES)), "\t", ' ');
}

char *source__line(const struct process *process, const char *path, int line)
{
	g_autofree char *text = NULL;

	if (!path || line <= 0)
		return NULL;
	if (notebook__source(path))
		return line_of(notebook__source(path), line);
	text = read_unchanged(process, path);
	return line_of(text, line);
}

#include "cli/stream.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "record/format.h"

#define REMEDY_APART "Send the report to another file."

const struct format formats[] = {
	{"text", output__text, true},    {"json", output__json, true},
	{"html", output__html, false},   {"folded", output__folded, false},
	{"pprof", output__pprof, false}, {0},
};

static bool is_recording(const char *path)
{
	/* Opening anything else, such as a named pipe, could disturb whoever is at its other end.
	 */
	auto_close int fd = g_file_test(path, G_FILE_TEST_IS_REGULAR)
	                            ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
	                            : -1;
	struct {
		char magic[68];
		uint32_t application_id; /* big-endian */
	} header;

	return read(fd, &header, sizeof(header)) == sizeof(header) &&
	       !strncmp(header.magic, "SQLite format 3", sizeof(header.magic)) &&
	       GUINT32_FROM_BE(header.application_id) == RECORDING_APPLICATION_ID;
}

/* Like realpath(), but the file itself need not exist. */
static char *resolve(const char *path)
{
	g_autofree char *folder = g_path_get_dirname(path), *name = g_path_get_basename(path);
	g_autofree char *real_folder = realpath(folder, NULL);

	return realpath(path, NULL) ?: g_build_filename(real_folder ?: folder, name, NULL);
}

int stream__check_apart(const char *path, const char *recording, struct error *error)
{
	g_autofree char *real_path = path ? resolve(path) : NULL;
	g_autofree char *real_recording = recording ? resolve(recording) : NULL;

	if (!path || g_strcmp0(real_path, real_recording))
		return 0;
	return error__set(error, EINVAL, REMEDY_APART,
	                  "%s is the recording, and a report written to it would damage it", path);
}

int stream__open(const char *path, bool appends, FILE *fallback, FILE **out, struct error *error)
{
	g_autofree char *redirected =
		path || !fallback ? NULL : g_strdup_printf("/proc/self/fd/%d", fileno(fallback));

	*out = NULL;
	if ((path || redirected) && is_recording(path ?: redirected))
		return error__set(error, EINVAL, REMEDY_APART,
		                  "%s is a recording, and a report written to it would damage it",
		                  path ?: "the output");
	*out = path ? fopen(path, appends ? "ae" : "wxe") : fallback;
	if (*out)
		return 0;
	return error__set(error, errno,
	                  errno == EEXIST ? "Choose another name, or remove it first."
	                                  : "Name a file in a folder that exists and is writable.",
	                  "cannot open %s: %s", path, g_strerror(errno));
}

void stream__close(FILE *out)
{
	if (out && out != stdout && out != stderr)
		fclose(out);
}

int stream__print(FILE *out, const struct format *format, const struct report *report,
                  struct output_opts *opts, struct error *error)
{
	const char *no_colour = g_getenv("NO_COLOR");

	opts->has_colour = isatty(fileno(out)) && !(no_colour && *no_colour) &&
	                   g_strcmp0(g_getenv("TERM"), "dumb");
	format->write(out, report, opts);
	if (fflush(out) || ferror(out))
		return error__set(error, errno ?: EIO,
		                  "Send the reports somewhere else, with --report-file.",
		                  "cannot write the report: %s", g_strerror(errno));
	return 0;
}

#include "cli/stream.h"

const struct format formats[] = {
	{"text", output__text, true},    {"json", output__json, true},
	{"html", output__html, false},   {"folded", output__folded, false},
	{"pprof", output__pprof, false}, {0},
};

int stream__open(const char *path, bool appends, FILE *fallback, FILE **out, struct error *error)
{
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

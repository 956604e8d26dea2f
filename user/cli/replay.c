#include "cli/replay.h"

#include "analysis/analysis.h"
#include "cli/stream.h"
#include "model/history.h"
#include "record/reader.h"

static int show(const struct options *options, const struct recording *recording,
                struct error *error)
{
	struct report *report = analysis__run(recording->history);
	struct output_opts opts = {
		.is_final = true,
		.is_exact = recording->run.is_exact,
		.top = options->top,
		.elapsed_s = recording->is_whole ? recording->run.elapsed_s
	                                         : history__latest(recording->history)->at_s,
		.ending = recording->is_whole ? recording->run.ending ?: "unfinished" : "stretch",
		.links = recording->run.links,
		.history = recording->history,
	};
	FILE *out;
	int err = stream__open(options->report_file, options->format->is_line_by_line, stdout, &out,
	                       error);

	if (recording->is_damaged)
		g_ptr_array_add(report->notes, g_strdup("The recording is damaged. This report is "
		                                        "from the part that can be read."));
	if (!err) {
		err = stream__print(out, options->format, report, &opts, error);
		stream__close(out);
	}
	report__free(report);
	return err;
}

int replay__run(const struct options *options, struct error *error)
{
	struct recording recording;
	int err;

	if (options->format->write == output__pprof && !options->report_file &&
	    isatty(STDOUT_FILENO))
		return error__set(error, EINVAL, "Redirect it to a file, as in `> heap.pb`.",
		                  "a pprof profile is binary, and is not written to a terminal");
	err = reader__load(options->recording, options->from_s, options->to_s, &recording, error)
	              ?: show(options, &recording, error);
	if (!err && recording.is_damaged)
		fputs("memtrace: the recording is damaged; only a part of it was read\n", stderr);
	reader__clear(&recording);
	return err;
}

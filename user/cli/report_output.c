#include "cli/report_output.h"

#include <stdlib.h>
#include <sys/stat.h>

/* A consumer that comes back wants the news, and not a long backlog. */
#define BACKLOG_BYTES  (64 << 10)
#define LAST_MESSAGE_S 0.2

struct report_output {
	FILE *out;
	const struct format *format;
	struct outbox *reports, *messages; /* one and the same if they go to one file */
	bool is_terminal, shows_every_frame;
	int told_error;
};

static bool is_same_file(int left_fd, int right_fd)
{
	struct stat left, right;

	return !fstat(left_fd, &left) && !fstat(right_fd, &right) && left.st_dev == right.st_dev &&
	       left.st_ino == right.st_ino;
}

struct report_output *report_output__new(FILE *out, const struct format *format)
{
	struct report_output output = {.out = out,
	                               .format = format,
	                               .is_terminal = isatty(fileno(out)),
	                               .reports = outbox__new(fileno(out), BACKLOG_BYTES)};

	output.messages = is_same_file(fileno(out), STDERR_FILENO)
	                          ? output.reports
	                          : outbox__new(STDERR_FILENO, BACKLOG_BYTES);
	return g_memdup2(&output, sizeof(output));
}

struct report_output *report_output__open(FILE *out, const struct options *options)
{
	struct report_output *output = report_output__new(out, options->format);

	output->shows_every_frame = options->shows_every_frame;
	return output;
}

void report_output__free(struct report_output *output)
{
	if (!output)
		return;
	outbox__drain(output->messages, LAST_MESSAGE_S, -1);
	if (output->messages != output->reports)
		outbox__free(output->messages);
	outbox__free(output->reports);
	g_free(output);
}

void report_output__send(struct report_output *output, const struct report *report,
                         struct output_opts opts)
{
	char *text = NULL;
	size_t bytes;
	FILE *memory = open_memstream(&text, &bytes);

	if (!memory)
		return;
	opts.has_colour = stream__has_colour(output->out);
	opts.shows_every_frame = output->shows_every_frame;
	opts.dropped_reports = outbox__state(output->reports).dropped;
	output->format->write(memory, report, &opts);
	fclose(memory);
	outbox__send(output->reports, text, opts.is_final);
}

void report_output__tell(struct report_output *output, char *text)
{
	outbox__send(output->messages, text, true);
}

bool report_output__check(struct report_output *output)
{
	int code = outbox__state(output->reports).error;
	struct error error;

	if (code && code != output->told_error) {
		stream__explain_failure(code, &error);
		report_output__tell(output, error__text(&error));
		output->told_error = code;
	}
	/* A disk may have room again, but a closed pipe or terminal stays closed. */
	return code == EPIPE || code == EBADF || (code == EIO && output->is_terminal);
}

bool report_output__drain(struct report_output *output, double most_s, int stop_fd)
{
	return outbox__drain(output->reports, most_s, stop_fd);
}

struct outbox_state report_output__state(struct report_output *output)
{
	return outbox__state(output->reports);
}

/* Recordings, through the analysis to every format: a whole file, or else a sample on each line. */
#include "fuzz.h"

#include <math.h>
#include <zlib.h>

#include "analysis/analysis.h"
#include "cli/stream.h"
#include "model/history.h"
#include "record/codec.h"
#include "record/reader.h"

static void show(const GPtrArray *history)
{
	struct output_opts opts = {.is_final = true, .top = 5, .ending = "", .links = ""};
	static FILE *out;
	struct report *report;

	if (!history->len)
		return;
	out = out ?: fopen("/dev/null", "we");
	report = analysis__run(history);
	for (const struct format *format = formats; format->name; format++)
		format->write(out, report, &opts);
	report__free(report);
}

static void read_file(const uint8_t *data, size_t bytes)
{
	g_autofree char *path = g_strdup_printf("/dev/shm/memtrace-fuzz-%d", getpid());
	struct recording recording;
	struct error error;

	g_file_set_contents_full(path, (const char *)data, (gssize)bytes, G_FILE_SET_CONTENTS_NONE,
	                         0600, NULL);
	if (!reader__load(path, -INFINITY, INFINITY, &recording, &error))
		show(recording.history);
	reader__clear(&recording);
	unlink(path);
}

static const struct stack *find_stack(void *unused, int64_t id)
{
	static const struct frame frame = {
		.is_python = true, .function = "f", .file = "a.py", .line = 1};
	static struct stack *stacks[4];
	struct stack **stack = &stacks[id & 3];

	(void)unused;
	if (!*stack) {
		*stack = g_malloc0(sizeof(**stack) + sizeof(void *));
		**stack = (struct stack){.id = id & 3,
		                         .site = id & 3 ? &frame : NULL,
		                         .cause = id & 3,
		                         .depth = !!(id & 3)};
		(*stack)->frames[0] = &frame;
	}
	return *stack;
}

static void read_lines(const uint8_t *data, size_t bytes)
{
	g_autoptr(GPtrArray) history = history__new();
	g_autofree char *text = as_text(data, bytes);
	g_autofree Bytef *packed = g_malloc(compressBound(bytes));

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		uLongf length = compressBound(bytes);
		struct sample *sample;

		compress2(packed, &length, (Bytef *)line, strlen(line), Z_NO_COMPRESSION);
		sample = codec__decode(packed, length, find_stack, NULL);
		if (sample && (!history->len || sample->at_s >= history__latest(history)->at_s))
			history__add(history, sample);
		else
			sample__free(sample);
	}
	show(history);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	(bytes && *data == 'S' ? read_file : read_lines)(data, bytes);
	return 0;
}

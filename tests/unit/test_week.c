/* A simulated week of recording. With WEEK_FILE set, the file is left there. */
#include "unit.h"

#include <glib/gstdio.h>

#include "analysis/analysis.h"
#include "model/history.h"
#include "record/reader.h"
#include "record/writer.h"

#define WEEK_S  (7 * 86400.0)
#define STEP_S  30.0
#define CLASS   100
#define WORKERS 4

static const struct frame line = {
	.is_python = true, .function = "step", .file = "train.py", .line = 5};

/* Every census is there and is noisy, so that each sample is larger than real ones are. */
static struct sample *sample_at(double at_s, const struct stack *stack)
{
	struct sample *sample = sample__new(at_s);

	sample->id = (uint64_t)(at_s / STEP_S) + 1;
	sample->name = "train.py";
	sample->pid = 1;
	sample->host_bytes = (int64_t)(1e9 + 5e3 * at_s);
	for (int pid = 1; pid <= WORKERS; pid++) {
		struct process_sample *process = sample__add_process(sample, pid, pid);

		process->heap = g_new0(struct heap_counts, 1);
		for (size_t i = 1; i < 150; i++)
			process->heap->used_bytes[i] = g_random_int_range(0, 1000000);
		if (pid > 1)
			continue;
		process->heap->used_bytes[CLASS] = (int64_t)(5e3 * at_s);
		g_array_append_vals(process->survivors,
		                    &(struct stack_usage){stack, CLASS, 100, 1, 100, 0, 5e3, 5e3},
		                    1);
	}
	return sample;
}

static void check_stretch(const char *path, double from_s, double to_s)
{
	struct recording recording;
	struct report *report;
	struct error error;

	assert_int_equal(reader__load(path, from_s, to_s, &recording, &error), 0);
	report = analysis__run(recording.history);
	assert_int_equal(report->verdict, VERDICT_GROWING);
	assert_near(g_array_index(report->findings, struct finding, 0).bytes,
	            5e3 * (fmin(to_s, WEEK_S) - fmax(from_s, 0)), 0.05);
	assert_int_equal(g_array_index(report->findings, struct finding, 0).stack->site->line, 5);
	report__free(report);
	reader__clear(&recording);
}

TEST(a_week_fits_in_50_mb_and_any_hours_of_it_can_be_reported)
{
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL),
			*own = g_build_filename(folder, "week", NULL);
	g_autofree struct stack *stack = g_malloc0(sizeof(*stack) + sizeof(void *));
	const char *path = g_getenv("WEEK_FILE") ?: own;
	g_autoptr(GPtrArray) history = history__new();
	struct run run = {.links = "perf"};
	struct writer *writer;
	struct error error;
	GStatBuf status;

	*stack = (struct stack){.id = 1, .site = &line, .depth = 1};
	stack->frames[0] = &line;
	assert_int_equal(writer__create(recording_file__new(path, -1, -1), &writer, &error), 0);
	for (int step = 0; step < WEEK_S / STEP_S; step++) {
		run.elapsed_s = step * STEP_S;
		history__add(history, sample_at(run.elapsed_s, stack));
		if (step % 8 == 7)
			assert_int_equal(writer__update(writer, history, &run, &error), 0);
	}
	writer__free(writer);
	g_stat(path, &status);
	assert_in_range(status.st_size, 35000000, 50000000);
	check_stretch(path, -INFINITY, INFINITY);
	check_stretch(path, 3600, 4 * 3600);
	check_stretch(path, 86400, 6 * 86400);
	g_remove(own);
	g_rmdir(folder);
}

RUN_TESTS(CASE(a_week_fits_in_50_mb_and_any_hours_of_it_can_be_reported))

/* Samples of a job that is made up, for testing the analysis with no kernel. */
#pragma once

#include "unit.h"

#include "analysis/analysis.h"
#include "model/history.h"

#define CLASS 100

static inline struct stack *new_stack(uint32_t id)
{
	struct stack *stack = g_malloc0(sizeof(*stack) + sizeof(void *));

	*stack = (struct stack){.id = id, .is_whole = true, .cause = 1000 + id, .depth = 1};
	return stack;
}

struct job_model {
	double live_per_s, free_per_s, other_per_s, neighbour_tmpfs_per_s, tensors_per_s;
	double noise_bytes;
	struct stack *stacks[2];
	double seen_per_s[2];
};

static inline struct sample *sample_at(const struct job_model *model, double at_s)
{
	struct sample *sample = sample__new(at_s);
	struct process_sample *process = sample__add_process(sample, 7, 1);
	int64_t tensors = (int64_t)(model->tensors_per_s * at_s);

	sample->pid = 7;
	sample->host_bytes =
		(int64_t)(1e9 +
	                  (model->live_per_s + model->free_per_s + model->other_per_s) * at_s +
	                  model->noise_bytes * g_random_double());
	sample->limit = (struct limit){4e9, (int64_t)4e9 - sample->host_bytes, LIMIT_CGROUP};
	process->heap = g_new0(struct heap_counts, 1);
	process->heap->used_bytes[CLASS] = (int64_t)(model->live_per_s * at_s);
	process->heap->free_bytes = (int64_t)(model->free_per_s * at_s);
	readings__add(process->readings, ACCOUNT_ANONYMOUS, sample->host_bytes);
	readings__add(process->readings, ACCOUNT_TENSORS, tensors);
	readings__add(sample->readings, ACCOUNT_WRITTEN,
	              (int64_t)(model->neighbour_tmpfs_per_s * at_s));
	g_array_append_vals(sample->gpus,
	                    &(struct gpu_sample){.used_bytes = tensors, .is_independent = true}, 1);
	for (size_t i = 0; i < 2 && model->stacks[i]; i++) {
		struct stack_usage usage = {
			model->stacks[i],    CLASS, 100, 1, 100, 0, model->seen_per_s[i],
			model->seen_per_s[i]};

		g_array_append_val(process->survivors, usage);
	}
	return sample;
}

static inline struct sample *without_census(struct sample *sample)
{
	g_clear_pointer(&g_array_index(sample->processes, struct process_sample, 0).heap, g_free);
	return sample;
}

static GPtrArray *history;

static inline void start_history(void)
{
	g_clear_pointer(&history, g_ptr_array_unref);
	history = history__new();
}

static inline struct report *analyse_for(const struct job_model *model, double seconds)
{
	start_history();
	for (int i = 0; i < 2 * seconds; i++)
		history__add(history, sample_at(model, i / 2.0));
	return analysis__run(history);
}

/* Each worker follows the model. */
static inline struct report *analyse_workers(int workers, const struct job_model *model,
                                             double seconds)
{
	start_history();
	for (int i = 0; i < 2 * seconds; i++) {
		struct sample *sample = sample_at(model, i / 2.0);

		for (int worker = 1; worker < workers; worker++) {
			struct sample *own = sample_at(model, i / 2.0);
			struct process_sample *from = (struct process_sample *)own->processes->data,
					      *to = sample__add_process(sample, 7 + worker,
			                                                1 + worker);

			to->heap = g_steal_pointer(&from->heap);
			g_array_append_vals(to->readings, from->readings->data,
			                    from->readings->len);
			g_array_append_vals(to->survivors, from->survivors->data,
			                    from->survivors->len);
			sample->host_bytes += own->host_bytes;
			sample__free(own);
		}
		history__add(history, sample);
	}
	return analysis__run(history);
}

static inline const struct finding *finding_at(const struct report *report, size_t index)
{
	assert_true(index < report->findings->len);
	return &g_array_index(report->findings, struct finding, index);
}

/* Findings and their rates, from samples that are made up. */
#include "job_model.h"

#include "analysis/findings.h"
#include "session/last_state.h"

TEST(findings_and_the_remainder_add_up_to_the_growth)
{
	g_autofree struct stack *a = new_stack(1), *b = new_stack(2);

	for (int round = 0; round < 100; round++) {
		struct job_model model = {g_random_double_range(0, 5e6),
		                          g_random_double_range(0, 5e6),
		                          g_random_double_range(-2e6, 5e6),
		                          .tensors_per_s = g_random_double_range(0, 1e6),
		                          .noise_bytes = 1e7,
		                          .stacks = {a, b},
		                          .seen_per_s = {g_random_double_range(0, 5e6),
		                                         g_random_double_range(0, 5e6)}};
		struct report *report = analyse_for(&model, 30);

		array_for_each (struct resource, resource, report->resources) {
			double sum = resource->unexplained_bytes_per_s;

			array_for_each (struct finding, finding, report->findings)
				sum += finding->gpu == resource->gpu ? finding->bytes_per_s : 0;
			assert_float_equal(sum, resource->growth.bytes_per_s, 2);
		}
		report__free(report);
	}
}

TEST(the_census_gives_the_rate_and_the_survivors_the_shares)
{
	g_autofree struct stack *a = new_stack(1), *b = new_stack(2);
	struct report *report = analyse_for(
		&(struct job_model){4e6, .stacks = {a, b}, .seen_per_s = {2e6, 6e6}}, 30);
	const struct finding *findings = (struct finding *)report->findings->data;

	assert_int_equal(report->findings->len, 2);
	assert_ptr_equal(findings[0].stack, b);
	assert_near(findings[0].bytes_per_s, 3e6, 0.01);
	assert_near(findings[1].bytes_per_s, 1e6, 0.01);
	assert_near(report__resource(report, -1)->seconds_to_limit, 3e9 / 4e6 - 30, 0.01);
	report__free(report);
}

TEST(a_leak_that_fills_free_space_is_said_not_to_show_in_the_total)
{
	g_autofree struct stack *a = new_stack(1);

	for (int is_hidden = 0; is_hidden < 2; is_hidden++) {
		struct report *report =
			analyse_for(&(struct job_model){4e6, .other_per_s = -4e6 * is_hidden,
		                                        .stacks = {a}, .seen_per_s = {4e6}},
		                    30);

		assert_near(resource__rate(report__resource(report, -1))->bytes_per_s, 4e6, 0.01);
		assert_int_equal(report->notes->len, is_hidden);
		report__free(report);
	}
}

TEST(a_heap_that_kept_segments_pin_is_referred_to_their_finding)
{
	g_autofree struct stack *a = new_stack(1), *b = new_stack(2);
	struct sample *sample = sample_at(&(struct job_model){0}, 0);
	const struct {
		const struct stack *stack;
		double bytes_per_s;
		bool is_referred;
	} segments[] = {{a, 4e6, true}, {b, 4e6, false}, {a, 1e3, false}};

	for (size_t i = 0; i < G_N_ELEMENTS(segments); i++) {
		struct stack_usage block = {a, CLASS, .bytes = 100, .count = 1};
		struct stack_usage segment = {segments[i].stack, ACCOUNT_SHARED, .bytes = 4096,
		                              .count = 1};
		struct leaf leaf = {.trend.bytes_per_s = 8e6};
		struct share share = {&leaf, sample__root(sample), &block, CLASS, KIND_RETAINED,
		                      8e6,   .is_estimated = true};
		struct findings *findings = findings__new(-1);
		struct report *report = report__new(sample);

		findings__add(findings, &share);
		share.usage = &segment;
		share.bytes_per_s = segments[i].bytes_per_s;
		share.kind = KIND_SHARED;
		findings__add(findings, &share);
		findings__finish(findings, 1e5, report);
		assert_int_equal(report->findings->len, 1 + (segments[i].bytes_per_s > 1e5));
		array_for_each (struct finding, finding, report->findings)
			assert_int_equal(!!strstr(finding->advice, "Fix that finding first"),
			                 finding->kind == KIND_RETAINED && segments[i].is_referred);
		report__free(report);
	}
	sample__free(sample);
}

TEST(a_survivor_is_not_growth)
{
	g_autofree struct stack *a = new_stack(1);
	struct report *report = analyse_for(
		&(struct job_model){.noise_bytes = 5e7, .stacks = {a}, .seen_per_s = {9e6}}, 30);

	assert_int_equal(report->verdict, VERDICT_STEADY);
	assert_int_equal(report->findings->len, 0);
	report__free(report);
}

TEST(a_stack_is_not_blamed_for_far_more_than_it_kept)
{
	g_autofree struct stack *a = new_stack(1);
	struct report *report =
		analyse_for(&(struct job_model){4e6, .stacks = {a}, .seen_per_s = {1e4}}, 30);

	assert_true(report__resource(report, -1)->unexplained_bytes_per_s > 3.9e6);
	assert_non_null(report->waiting_for);
	report__free(report);
}

TEST(a_job_that_has_rested_need_not_wait_for_its_census_to_be_sure)
{
	g_autoptr(GPtrArray) samples = history__new();
	g_autofree struct stack *a = new_stack(1);

	for (int i = 0; i < 80; i++) {
		struct sample *sample = sample_at(
			&(struct job_model){4e6, .stacks = {a}, .seen_per_s = {4e6}}, i / 2.0);
		struct report *report;

		history__add(samples, i < 40 ? without_census(sample) : sample);
		report = analysis__run(samples);
		assert_true(i < 52 || report->findings->len == 1);
		report__free(report);
	}
}

TEST(a_resting_job_that_leaks_is_not_called_steady_for_lack_of_samples)
{
	static const struct {
		double period_s, bytes_per_s;
		int samples;
	} cases[] = {{2, 4e6, 30}, {3, 4e6, 30}, {20, 4e6, 30}, {2, 3e5, 13}};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GPtrArray) samples = history__new();

		for (int at = 0; at < cases[i].samples; at++) {
			struct sample *sample =
				sample_at(&(struct job_model){.live_per_s = cases[i].bytes_per_s},
			                  at * cases[i].period_s);
			struct report *report;

			history__add(samples, without_census(sample));
			report = analysis__run(samples);
			assert_int_not_equal(report->verdict, VERDICT_STEADY);
			report__free(report);
		}
	}
}

static bool finds_replaced_block(struct stack *stack, double twice_share)
{
	g_autoptr(GPtrArray) samples = history__new();
	struct report *report;
	bool is_found;

	for (int i = 0; i < 45; i++) {
		struct sample *sample = sample_at(&(struct job_model){0}, i / 1.5);
		struct process_sample *process = (struct process_sample *)sample->processes->data;
		int64_t count = 1 + (g_random_double() < twice_share),
			bytes = count * (50000000 + 1000000 * i);

		process->heap->used_bytes[MAPPED_CLASS] = bytes;
		g_array_append_vals(process->tracked,
		                    &(struct stack_usage){stack, MAPPED_CLASS, bytes, count,
		                                          bytes / count, 0, 0, 0},
		                    1);
		history__add(samples, sample);
	}
	report = analysis__run(samples);
	is_found = report->findings->len == 1 &&
	           fabs(g_array_index(report->findings, struct finding, 0).bytes_per_s / 1.5e6 -
	                1) < 0.1;
	report__free(report);
	return is_found;
}

TEST(a_replaced_block_is_found_though_it_is_often_there_twice)
{
	g_autofree struct stack *a = new_stack(1);
	int found = 0;

	for (int round = 0; round < 300; round++)
		found += finds_replaced_block(a, 0.3);
	assert_in_range(found, 297, 300);
}

static enum verdict verdict_under_teeth(const struct job_model *model, double tooth_bytes,
                                        double seconds)
{
	g_autoptr(GPtrArray) samples = history__new();
	struct report *report;
	enum verdict verdict;

	for (int i = 0; i < 2 * seconds; i++) {
		struct sample *sample = sample_at(model, i / 2.0);

		struct heap_counts *heap = sample__root(sample)->heap;

		heap->used_bytes[CLASS] = (int64_t)(tooth_bytes * (i % 6) / 5);
		heap->free_bytes += (int64_t)tooth_bytes - heap->used_bytes[CLASS];
		history__add(samples, sample);
	}
	report = analysis__run(samples);
	verdict = report->verdict;
	report__free(report);
	return verdict;
}

TEST(a_heap_that_rises_within_its_own_swings_needs_two_minutes)
{
	const struct job_model model = {.free_per_s = 1.5e6};

	assert_int_equal(verdict_under_teeth(&model, 80e6, 30), VERDICT_UNDECIDED);
	assert_int_equal(verdict_under_teeth(&model, 80e6, 130), VERDICT_GROWING);
	assert_int_equal(verdict_under_teeth(&model, 10e6, 30), VERDICT_GROWING);
	assert_int_equal(verdict_under_teeth(&(struct job_model){.other_per_s = 1.5e6}, 80e6, 30),
	                 VERDICT_GROWING);
}

/* A job that speeds up on a busy machine. Each peak is higher, and no census meets one. */
TEST(peaks_between_the_censuses_are_swings_too)
{
	static const double used_mb[] = {153, 149, 156, 156, 166, 163},
			    free_mb[] = {16, 9, 13, 28, 14, 26};
	g_autoptr(GPtrArray) samples = history__new();

	for (int i = 0; i < 60; i++) {
		struct sample *sample = sample_at(&(struct job_model){.other_per_s = 1e6}, i / 2.0);
		struct heap_counts *heap = sample__root(sample)->heap;
		struct report *report;

		heap->used_bytes[CLASS] = (int64_t)(1e6 * used_mb[i / 10]);
		heap->free_bytes = (int64_t)(1e6 * free_mb[i / 10]);
		history__add(samples, i % 10 ? without_census(sample) : sample);
		report = analysis__run(samples);
		assert_int_not_equal(report->verdict, VERDICT_GROWING);
		report__free(report);
	}
}

/* Blocks that a job frees every 3 s, counted while it sped up. */
TEST(a_short_ragged_rise_without_a_stack_is_not_growth)
{
	static const struct point censuses[] = {
		{0.7, 4},  {4.3, 4},  {5.2, 4},   {5.9, 5},   {6.7, 7},   {7.4, 17},  {8.2, 25},
		{8.9, 35}, {9.6, 20}, {10.1, 31}, {10.9, 49}, {11.6, 67}, {12.1, 74}, {14.7, 62}};
	g_autoptr(GPtrArray) samples = history__new();
	struct report *report;

	for (size_t i = 0; i < G_N_ELEMENTS(censuses); i++) {
		struct sample *sample = sample_at(&(struct job_model){0}, censuses[i].at_s);

		sample__root(sample)->heap->used_bytes[CLASS] =
			(int64_t)(censuses[i].bytes * 256 * KIB);
		history__add(samples, sample);
	}
	report = analysis__run(samples);
	assert_int_equal(report->verdict, VERDICT_UNDECIDED);
	report__free(report);
}

TEST(a_long_history_stays_bounded_and_keeps_its_start)
{
	struct report *report = analyse_for(&(struct job_model){2e3, .noise_bytes = 1e7}, 5000);

	assert_int_equal(history->len, HISTORY_SAMPLES);
	assert_true(((struct sample *)history->pdata[0])->at_s == 0);
	assert_int_equal(report->verdict, VERDICT_GROWING);
	report__free(report);
}

TEST(an_oom_kill_after_few_censuses_keeps_its_line)
{
	static const double times_s[] = {0.4, 1, 1.3, 1.7, 1.8, 1.9, 2, 2.4, 3.9, 4, 4.5, 5.6};
	g_autofree struct stack *a = new_stack(1);
	struct job_model model = {9e7, .stacks = {a}, .seen_per_s = {1.4e8}};

	for (size_t count = 9; count <= G_N_ELEMENTS(times_s); count++) {
		struct death death = {.at_s = times_s[count - 1], .pid = 7, .end = END_CGROUP_OOM};
		struct report *report;

		start_history();
		for (size_t i = 0; i < count; i++) {
			struct sample *sample = sample_at(&model, times_s[i]);

			g_array_append_vals(sample->deaths, &death, i + 1 == count);
			history__add(history,
			             i == 0 || i == 7 || i == 8 ? sample : without_census(sample));
		}
		report = analysis__run(history);
		assert_int_equal(report->cause, CAUSE_GROWTH);
		assert_int_equal(report->findings->len, 1);
		assert_ptr_equal(g_array_index(report->findings, struct finding, 0).stack, a);
		assert_near(g_array_index(report->findings, struct finding, 0).bytes_per_s, 9e7,
		            0.01);
		report__free(report);
	}
}

TEST(a_stall_at_the_limit_keeps_the_line_and_the_rate_from_before_it)
{
	g_autofree struct stack *a = new_stack(1);
	g_autoptr(GArray) deaths = array_of(struct death);

	g_array_append_vals(deaths, &(struct death){.at_s = 60, .pid = 7, .end = END_CGROUP_OOM},
	                    1);
	for (int round = 0; round < 10; round++) {
		double full_s = 3 + 2 * round;
		struct job_model model = {3e9 / full_s, .stacks = {a},
		                          .seen_per_s = {3e9 / full_s}};
		struct growth_mark mark = {0};
		struct sample *sample;
		struct report *report;

		start_history();
		for (int i = 0; i < 120; i++) {
			sample = sample_at(&model, fmin(i / 2.0, full_s));
			sample->at_s = i / 2.0;
			history__add(history, sample);
			report = analysis__run(history);
			last_state__mark_growth(report, &mark);
			report__free(report);
		}
		last_state__skip_stall(history, deaths, mark.at_s);
		sample = sample_at(&model, full_s);
		last_state__keep(sample, history__latest(history));
		g_array_append_vals(sample->deaths, deaths->data, 1);
		history__add(history, sample);
		report = analysis__run(history);
		assert_int_equal(report->cause, CAUSE_GROWTH);
		assert_int_equal(report->findings->len, 1);
		assert_near(g_array_index(report->findings, struct finding, 0).bytes_per_s,
		            model.live_per_s, 0.02);
		report__free(report);
	}
}

TEST(free_chunks_keep_their_rate_beside_any_leak)
{
	g_autofree struct stack *a = new_stack(1);

	for (int round = 0; round < 50; round++) {
		struct job_model model = {4e6, g_random_double_range(1e6, 2e7), .stacks = {a},
		                          .seen_per_s = {4e6}};
		struct report *report = analyse_for(&model, 30);
		bool leads = model.free_per_s > model.live_per_s;

		assert_int_equal(finding_at(report, !leads)->kind, KIND_RETAINED);
		assert_near(finding_at(report, !leads)->bytes_per_s, model.free_per_s, 0.01);
		assert_near(finding_at(report, leads)->bytes_per_s, model.live_per_s, 0.01);
		report__free(report);
	}
}

TEST(eight_workers_retain_eight_times_as_much)
{
	g_autofree struct stack *a = new_stack(1);
	struct report *report = analyse_workers(
		8, &(struct job_model){5e5, 1.2e6, .stacks = {a}, .seen_per_s = {5e5}}, 30);

	assert_int_equal(finding_at(report, 0)->kind, KIND_RETAINED);
	assert_near(finding_at(report, 0)->bytes_per_s, 9.6e6, 0.01);
	assert_near(finding_at(report, 1)->bytes_per_s, 4e6, 0.01);
	assert_int_equal(finding_at(report, 0)->parts->len, 8);
	report__free(report);
}

TEST(leaks_too_small_to_count_alone_count_together)
{
	g_autofree struct stack *a = new_stack(1);
	struct job_model model = {3e3, .stacks = {a}, .seen_per_s = {3e3}};
	struct report *one = analyse_workers(1, &model, 30), *all;

	assert_int_equal(one->verdict, VERDICT_STEADY);
	report__free(one);
	all = analyse_workers(64, &model, 30);
	assert_ptr_equal(finding_at(all, 0)->stack, a);
	assert_near(finding_at(all, 0)->bytes_per_s, 64 * 3e3, 0.01);
	report__free(all);
}

/*
 * The first census reaches one worker in each sample, and counts up to where its heap ended at the
 * start. The later ones take two samples.
 */
TEST(a_census_that_takes_many_samples_does_not_bend_the_rate)
{
	g_autofree struct stack *a = new_stack(1);
	struct job_model model = {1e5, .stacks = {a}, .seen_per_s = {1e5}};

	for (size_t workers = 2; workers <= 20; workers += 6) {
		struct report *report;

		report__free(analyse_workers((int)workers, &model, 30));
		for (size_t i = 0; i < history->len; i++) {
			const struct sample *sample = history->pdata[i];
			size_t turns = i < workers ? workers : 2;

			array_for_each (struct process_sample, process, sample->processes) {
				if (process->generation % turns != i % turns)
					g_clear_pointer(&process->heap, g_free);
				else if (i < workers)
					process->heap->used_bytes[CLASS] = 0;
			}
		}
		report = analysis__run(history);
		assert_int_equal(report->findings->len, 1);
		assert_near(finding_at(report, 0)->bytes_per_s, 1e5 * (double)workers, 0.02);
		report__free(report);
	}
}

TEST(a_block_that_is_there_twice_at_the_end_has_gained_only_once)
{
	g_autofree struct stack *a = new_stack(1);
	struct report *report;

	start_history();
	for (int i = 0; i <= 98; i++) {
		struct sample *sample = sample_at(&(struct job_model){0}, i / 2.0);
		struct process_sample *process = (struct process_sample *)sample->processes->data;
		int64_t count = 1 + (i % 7 == 0 && i), bytes = count * (5LL * i + 10) << 20;

		sample->host_bytes = (265LL << 20) + bytes;
		process->heap->used_bytes[MAPPED_CLASS] = bytes;
		g_array_append_vals(
			process->tracked,
			&(struct stack_usage){a, MAPPED_CLASS, bytes, count, bytes, 0, 0, 0}, 1);
		history__add(history, sample);
	}
	report = analysis__run(history);
	assert_in_range(finding_at(report, 0)->bytes, 480 * MIB, 490 * MIB + 1);
	report__free(report);
}

TEST(memory_that_moves_to_a_neighbouring_size_is_not_growth)
{
	struct report *report;

	start_history();
	for (int i = 0; i < 60; i++) {
		struct sample *sample =
			sample_at(&(struct job_model){1e5, .other_per_s = -1e5}, i / 2.0);
		int64_t *used = sample__root(sample)->heap->used_bytes;

		used[CLASS + 1] = 50000000 - used[CLASS];
		history__add(history, sample);
	}
	report = analysis__run(history);
	assert_int_equal(report->verdict, VERDICT_STEADY);
	report__free(report);
}

RUN_TESTS(CASE(findings_and_the_remainder_add_up_to_the_growth),
          CASE(the_census_gives_the_rate_and_the_survivors_the_shares),
          CASE(a_leak_that_fills_free_space_is_said_not_to_show_in_the_total),
          CASE(a_heap_that_kept_segments_pin_is_referred_to_their_finding),
          CASE(a_survivor_is_not_growth), CASE(a_stack_is_not_blamed_for_far_more_than_it_kept),
          CASE(a_job_that_has_rested_need_not_wait_for_its_census_to_be_sure),
          CASE(a_resting_job_that_leaks_is_not_called_steady_for_lack_of_samples),
          CASE(a_replaced_block_is_found_though_it_is_often_there_twice),
          CASE(a_heap_that_rises_within_its_own_swings_needs_two_minutes),
          CASE(peaks_between_the_censuses_are_swings_too),
          CASE(a_short_ragged_rise_without_a_stack_is_not_growth),
          CASE(a_long_history_stays_bounded_and_keeps_its_start),
          CASE(an_oom_kill_after_few_censuses_keeps_its_line),
          CASE(a_stall_at_the_limit_keeps_the_line_and_the_rate_from_before_it),
          CASE(free_chunks_keep_their_rate_beside_any_leak),
          CASE(eight_workers_retain_eight_times_as_much),
          CASE(leaks_too_small_to_count_alone_count_together),
          CASE(a_census_that_takes_many_samples_does_not_bend_the_rate),
          CASE(a_block_that_is_there_twice_at_the_end_has_gained_only_once),
          CASE(memory_that_moves_to_a_neighbouring_size_is_not_growth))

/* Verdicts and findings from samples that are made up, with no kernel. */
#include "unit.h"

#include "analysis/analysis.h"
#include "analysis/findings.h"
#include "model/history.h"
#include "session/last_state.h"

#define CLASS 100

static struct stack *new_stack(uint32_t id)
{
	struct stack *stack = g_malloc0(sizeof(*stack) + sizeof(void *));

	*stack = (struct stack){.id = id, .is_whole = true, .cause = 1000 + id, .depth = 1};
	return stack;
}

struct story {
	double live_per_s, free_per_s, other_per_s, neighbour_tmpfs_per_s, tensors_per_s;
	double noise_bytes;
	struct stack *stacks[2];
	double seen_per_s[2];
};

static struct sample *sample_at(const struct story *summary, double at_s)
{
	struct sample *sample = sample__new(at_s);
	struct process_sample *process = sample__add_process(sample, 7, 1);
	int64_t tensors = (int64_t)(summary->tensors_per_s * at_s);

	sample->pid = 7;
	sample->host_bytes =
		(int64_t)(1e9 +
	                  (summary->live_per_s + summary->free_per_s + summary->other_per_s) *
	                          at_s +
	                  summary->noise_bytes * g_random_double());
	sample->limit = (struct limit){4e9, (int64_t)4e9 - sample->host_bytes, LIMIT_CGROUP};
	process->heap = g_new0(struct heap_counts, 1);
	process->heap->used_bytes[CLASS] = (int64_t)(summary->live_per_s * at_s);
	process->heap->free_bytes = (int64_t)(summary->free_per_s * at_s);
	readings__add(process->readings, ACCOUNT_ANONYMOUS, sample->host_bytes);
	readings__add(process->readings, ACCOUNT_TENSORS, tensors);
	readings__add(sample->readings, ACCOUNT_WRITTEN,
	              (int64_t)(summary->neighbour_tmpfs_per_s * at_s));
	g_array_append_vals(sample->gpus,
	                    &(struct gpu_sample){.used_bytes = tensors, .is_independent = true}, 1);
	for (size_t i = 0; i < 2 && summary->stacks[i]; i++) {
		struct stack_usage usage = {
			summary->stacks[i],    CLASS, 100, 1, 100, 0, summary->seen_per_s[i],
			summary->seen_per_s[i]};

		g_array_append_val(process->survivors, usage);
	}
	return sample;
}

static struct sample *without_census(struct sample *sample)
{
	g_clear_pointer(&g_array_index(sample->processes, struct process_sample, 0).heap, g_free);
	return sample;
}

static GPtrArray *history;

static void start_history(void)
{
	g_clear_pointer(&history, g_ptr_array_unref);
	history = history__new();
}

static struct report *tell(const struct story *summary, double seconds)
{
	start_history();
	for (int i = 0; i < 2 * seconds; i++)
		history__add(history, sample_at(summary, i / 2.0));
	return analysis__run(history);
}

TEST(findings_and_the_remainder_add_up_to_the_growth)
{
	g_autofree struct stack *a = new_stack(1), *b = new_stack(2);

	for (int round = 0; round < 100; round++) {
		struct story summary = {g_random_double_range(0, 5e6),
		                        g_random_double_range(0, 5e6),
		                        g_random_double_range(-2e6, 5e6),
		                        .tensors_per_s = g_random_double_range(0, 1e6),
		                        .noise_bytes = 1e7,
		                        .stacks = {a, b},
		                        .seen_per_s = {g_random_double_range(0, 5e6),
		                                       g_random_double_range(0, 5e6)}};
		struct report *report = tell(&summary, 30);

		array_for_each (struct resource, resource, report->resources) {
			double sum = resource->unexplained_bytes_per_s;

			array_for_each (struct finding, finding, report->findings)
				sum += finding->gpu == resource->gpu ? finding->bytes_per_s : 0;
			assert_float_equal(sum, resource->growth_bytes_per_s, 2);
		}
		report__free(report);
	}
}

TEST(the_census_gives_the_rate_and_the_survivors_the_shares)
{
	g_autofree struct stack *a = new_stack(1), *b = new_stack(2);
	struct report *report =
		tell(&(struct story){4e6, .stacks = {a, b}, .seen_per_s = {2e6, 6e6}}, 30);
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
		struct report *report = tell(&(struct story){4e6, .other_per_s = -4e6 * is_hidden,
		                                             .stacks = {a}, .seen_per_s = {4e6}},
		                             30);

		assert_near(resource__bytes_per_s(report__resource(report, -1)), 4e6, 0.01);
		assert_int_equal(report->notes->len, is_hidden);
		report__free(report);
	}
}

TEST(a_step_of_another_heap_is_explained_while_it_is_much_of_the_rate)
{
	static const struct {
		double live_per_s, step_bytes;
		unsigned findings;
	} cases[] = {{4e6, 8e7, 2}, {4e6, 2e7, 1}, {0, 8e7, 0}};
	g_autofree struct stack *a = new_stack(1);

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GPtrArray) samples = history__new();
		struct report *report;

		for (int tick = 1; tick <= 60; tick++) {
			struct story summary = {cases[i].live_per_s, .stacks = {a},
			                        .seen_per_s = {4e6}};
			struct sample *sample = sample_at(&summary, tick / 2.0);
			struct process_sample *other = sample__add_process(sample, 8, 2);

			other->heap = g_new0(struct heap_counts, 1);
			other->heap->free_bytes = tick > 26 ? (int64_t)cases[i].step_bytes : 0;
			sample->host_bytes += other->heap->free_bytes;
			history__add(samples, sample);
		}
		report = analysis__run(samples);
		assert_int_equal(report->findings->len, cases[i].findings);
		if (cases[i].findings)
			assert_true(report__resource(report, -1)->unexplained_bytes_per_s < 1.5e6);
		report__free(report);
	}
}

TEST(only_growth_that_is_mostly_unexplained_calls_for_more_samples)
{
	static const struct {
		double live_per_s, other_per_s;
		bool needs_samples;
	} cases[] = {{0, 0, false}, {4e6, 0, false}, {4e6, 4e6, false}, {1e6, 7e6, true}};
	g_autofree struct stack *a = new_stack(1);

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct story summary = {cases[i].live_per_s, .other_per_s = cases[i].other_per_s,
		                        .stacks = {a}, .seen_per_s = {4e6}};
		struct report *report = tell(&summary, 30);

		assert_int_equal(resource__needs_samples(report__resource(report, -1)),
		                 cases[i].needs_samples);
		report__free(report);
	}
}

TEST(a_heap_that_kept_segments_pin_is_referred_to_their_finding)
{
	g_autofree struct stack *a = new_stack(1), *b = new_stack(2);
	struct sample *sample = sample_at(&(struct story){0}, 0);
	const struct {
		const struct stack *stack;
		double bytes_per_s;
		bool is_referred;
	} segments[] = {{a, 4e6, true}, {b, 4e6, false}, {a, 1e3, false}};

	for (size_t i = 0; i < G_N_ELEMENTS(segments); i++) {
		struct stack_usage block = {a, CLASS, .bytes = 100, .count = 1};
		struct stack_usage segment = {segments[i].stack, ACCOUNT_SHARED, .bytes = 4096,
		                              .count = 1};
		struct rise rise = {0};
		struct share share = blame__nobody(sample__root(sample), CLASS, &rise, 8e6);
		struct findings *findings = findings__new(-1);
		struct report *report = report__new(sample);

		share.usage = &block;
		findings__add(findings, KIND_RETAINED, &share);
		share.usage = &segment;
		share.bytes_per_s = segments[i].bytes_per_s;
		findings__add(findings, KIND_SHARED, &share);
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
	struct report *report =
		tell(&(struct story){.noise_bytes = 5e7, .stacks = {a}, .seen_per_s = {9e6}}, 30);

	assert_int_equal(report->verdict, VERDICT_STEADY);
	assert_int_equal(report->findings->len, 0);
	report__free(report);
}

TEST(a_stack_is_not_blamed_for_far_more_than_it_kept)
{
	g_autofree struct stack *a = new_stack(1);
	struct report *report = tell(&(struct story){4e6, .stacks = {a}, .seen_per_s = {1e4}}, 30);

	assert_true(report__resource(report, -1)->unexplained_bytes_per_s > 3.9e6);
	assert_non_null(report->waiting_for);
	report__free(report);
}

TEST(a_trifle_in_one_rank_is_not_waited_for_beside_the_leak_of_another)
{
	g_autoptr(GPtrArray) samples = history__new();
	g_autofree struct stack *a = new_stack(1);
	struct report *report;

	for (int64_t i = 0; i < 60; i++) {
		struct sample *sample = sample_at(
			&(struct story){4e6, .stacks = {a}, .seen_per_s = {4e6}}, 0.5 * (double)i);
		struct process_sample *other = sample__add_process(sample, 8, 2);

		other->heap = g_new0(struct heap_counts, 1);
		other->heap->used_bytes[CLASS / 2] = 10000 * i;
		other->heap->free_bytes = 50000 * i;
		history__add(samples, sample);
	}
	report = analysis__run(samples);
	assert_int_equal(report->verdict, VERDICT_GROWING);
	assert_null(report->waiting_for);
	array_for_each (struct stack_request, request, report->wishes)
		assert_false(request->is_major);
	report__free(report);
}

TEST(beside_a_named_leak_only_a_larger_remainder_gets_the_reserve)
{
	g_autofree struct stack *a = new_stack(1);

	for (int is_larger = 0; is_larger < 2; is_larger++) {
		struct report *report =
			tell(&(struct story){4e6, .other_per_s = is_larger ? 6e6 : 2e6,
		                             .stacks = {a}, .seen_per_s = {4e6}},
		             30);
		const struct stack_request *request = (struct stack_request *)report->wishes->data;

		assert_true(request->accounts[ACCOUNT_TOUCHED]);
		assert_int_equal(request->is_major, is_larger);
		report__free(report);
	}
}

TEST(a_job_that_has_rested_need_not_wait_for_its_census_to_be_sure)
{
	g_autoptr(GPtrArray) samples = history__new();
	g_autofree struct stack *a = new_stack(1);

	for (int i = 0; i < 80; i++) {
		struct sample *sample = sample_at(
			&(struct story){4e6, .stacks = {a}, .seen_per_s = {4e6}}, i / 2.0);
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
				sample_at(&(struct story){.live_per_s = cases[i].bytes_per_s},
			                  at * cases[i].period_s);
			struct report *report;

			history__add(samples, without_census(sample));
			report = analysis__run(samples);
			assert_int_not_equal(report->verdict, VERDICT_STEADY);
			report__free(report);
		}
	}
}

TEST(a_neighbours_tmpfs_is_not_the_jobs_and_starves_no_window)
{
	struct report *report = tell(&(struct story){.neighbour_tmpfs_per_s = 1e8}, 30);

	assert_int_equal(report->verdict, VERDICT_STEADY);
	assert_false(g_array_index(report->wishes, struct stack_request, 0).is_major);
	report__free(report);
	report = tell(&(struct story){5e4, 2e6, .neighbour_tmpfs_per_s = 1e8}, 30);
	assert_true(g_array_index(report->wishes, struct stack_request, 0).accounts[CLASS]);
	report__free(report);
}

static bool finds_replaced_block(struct stack *stack, double twice_share)
{
	g_autoptr(GPtrArray) samples = history__new();
	struct report *report;
	bool is_found;

	for (int i = 0; i < 45; i++) {
		struct sample *sample = sample_at(&(struct story){0}, i / 1.5);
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

static enum verdict verdict_under_teeth(const struct story *summary, double tooth_bytes,
                                        double seconds)
{
	g_autoptr(GPtrArray) samples = history__new();
	struct report *report;
	enum verdict verdict;

	for (int i = 0; i < 2 * seconds; i++) {
		struct sample *sample = sample_at(summary, i / 2.0);

		sample__root(sample)->heap->used_bytes[CLASS] =
			(int64_t)(tooth_bytes * (i % 6) / 5);
		history__add(samples, sample);
	}
	report = analysis__run(samples);
	verdict = report->verdict;
	report__free(report);
	return verdict;
}

TEST(a_rise_within_the_heaps_own_swings_needs_a_minute)
{
	const struct story stories[] = {{.other_per_s = 1.5e6}, {.free_per_s = 1.5e6}};

	for (size_t i = 0; i < G_N_ELEMENTS(stories); i++) {
		assert_int_equal(verdict_under_teeth(&stories[i], 80e6, 30), VERDICT_STEADY);
		assert_int_equal(verdict_under_teeth(&stories[i], 80e6, 70), VERDICT_GROWING);
		assert_int_equal(verdict_under_teeth(&stories[i], 10e6, 30), VERDICT_GROWING);
	}
}

/* A job that speeds up on a busy machine. Each peak is higher, and no census meets one. */
TEST(peaks_between_the_censuses_are_swings_too)
{
	static const double used_mb[] = {153, 149, 156, 156, 166, 163},
			    free_mb[] = {16, 9, 13, 28, 14, 26};
	g_autoptr(GPtrArray) samples = history__new();

	for (int i = 0; i < 60; i++) {
		struct sample *sample = sample_at(&(struct story){.other_per_s = 1e6}, i / 2.0);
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
		struct sample *sample = sample_at(&(struct story){0}, censuses[i].at_s);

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
	struct report *report = tell(&(struct story){2e3, .noise_bytes = 1e7}, 5000);

	assert_int_equal(history->len, HISTORY_SAMPLES);
	assert_true(((struct sample *)history->pdata[0])->at_s == 0);
	assert_int_equal(report->verdict, VERDICT_GROWING);
	report__free(report);
}

TEST(an_oom_kill_after_few_censuses_keeps_its_line)
{
	static const double times_s[] = {0.4, 1, 1.3, 1.7, 1.8, 1.9, 2, 2.4, 3.9, 4, 4.5, 5.6};
	g_autofree struct stack *a = new_stack(1);
	struct story summary = {9e7, .stacks = {a}, .seen_per_s = {1.4e8}};

	for (size_t count = 9; count <= G_N_ELEMENTS(times_s); count++) {
		struct death death = {.at_s = times_s[count - 1], .pid = 7, .end = END_CGROUP_OOM};
		struct report *report;

		start_history();
		for (size_t i = 0; i < count; i++) {
			struct sample *sample = sample_at(&summary, times_s[i]);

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
		struct story summary = {3e9 / full_s, .stacks = {a}, .seen_per_s = {3e9 / full_s}};
		struct growth_mark mark = {0};
		struct sample *sample;
		struct report *report;

		start_history();
		for (int i = 0; i < 120; i++) {
			sample = sample_at(&summary, fmin(i / 2.0, full_s));
			sample->at_s = i / 2.0;
			history__add(history, sample);
			report = analysis__run(history);
			last_state__mark_growth(report, &mark);
			report__free(report);
		}
		last_state__skip_stall(history, deaths, mark.at_s);
		sample = sample_at(&summary, full_s);
		last_state__keep(sample, history__latest(history));
		g_array_append_vals(sample->deaths, deaths->data, 1);
		history__add(history, sample);
		report = analysis__run(history);
		assert_int_equal(report->cause, CAUSE_GROWTH);
		assert_int_equal(report->findings->len, 1);
		assert_near(g_array_index(report->findings, struct finding, 0).bytes_per_s,
		            summary.live_per_s, 0.02);
		report__free(report);
	}
}

/* The heap of a job with a tiny leak gains 30 MB early on, in some steps, and 4 MB later. */
static enum kind first_kind_after(int steps)
{
	g_autofree struct stack *a = new_stack(1);
	struct story summary = {1e4, .stacks = {a}, .seen_per_s = {1e4}};
	struct report *report;
	enum kind kind;

	start_history();
	for (int i = 0; i <= 60; i++) {
		struct sample *sample = sample_at(&summary, i / 2.0);
		struct heap_counts *heap = sample__root(sample)->heap;

		heap->used_bytes[CLASS] = 0;
		heap->used_bytes[33] = 5000LL * i;
		g_array_index(sample__root(sample)->survivors, struct stack_usage, 0).account = 33;
		heap->free_bytes =
			MIN(i, 24) * steps / 24 * (30000000LL / steps) + (i > 57 ? 4000000 : 0);
		sample->host_bytes += heap->free_bytes;
		readings__add(sample__root(sample)->readings, ACCOUNT_ANONYMOUS, heap->free_bytes);
		history__add(history, sample);
	}
	report = analysis__run(history);
	assert_true(report->findings->len);
	kind = g_array_index(report->findings, struct finding, 0).kind;
	report__free(report);
	return kind;
}

TEST(a_heap_that_climbs_unevenly_outranks_the_leak_that_pins_it_and_one_step_does_not)
{
	assert_int_equal(first_kind_after(12), KIND_RETAINED);
	assert_int_equal(first_kind_after(1), KIND_LIVE);
}

TEST(free_chunks_outrank_a_leak_only_by_a_clear_lead)
{
	static const struct {
		double lead;
		enum kind first;
		double retained_per_s;
	} cases[] = {{0.5, KIND_LIVE, 2e6}, {1.1, KIND_LIVE, 3.6e6}, {1.4, KIND_RETAINED, 5.6e6}};
	g_autofree struct stack *a = new_stack(1);

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct story summary = {4e6, 4e6 * cases[i].lead, .stacks = {a},
		                        .seen_per_s = {4e6}};
		struct report *report = tell(&summary, 30);
		const struct finding *findings = (struct finding *)report->findings->data;

		assert_int_equal(report->findings->len, 2);
		assert_int_equal(findings[0].kind, cases[i].first);
		assert_near(findings[cases[i].first == KIND_LIVE].bytes_per_s,
		            cases[i].retained_per_s, 0.01);
		report__free(report);
	}
}

RUN_TESTS(CASE(free_chunks_outrank_a_leak_only_by_a_clear_lead),
          CASE(a_heap_that_climbs_unevenly_outranks_the_leak_that_pins_it_and_one_step_does_not),
          CASE(a_stall_at_the_limit_keeps_the_line_and_the_rate_from_before_it),
          CASE(an_oom_kill_after_few_censuses_keeps_its_line),
          CASE(findings_and_the_remainder_add_up_to_the_growth),
          CASE(the_census_gives_the_rate_and_the_survivors_the_shares),
          CASE(a_leak_that_fills_free_space_is_said_not_to_show_in_the_total),
          CASE(a_step_of_another_heap_is_explained_while_it_is_much_of_the_rate),
          CASE(only_growth_that_is_mostly_unexplained_calls_for_more_samples),
          CASE(a_heap_that_kept_segments_pin_is_referred_to_their_finding),
          CASE(a_survivor_is_not_growth), CASE(a_rise_within_the_heaps_own_swings_needs_a_minute),
          CASE(peaks_between_the_censuses_are_swings_too),
          CASE(a_short_ragged_rise_without_a_stack_is_not_growth),
          CASE(a_replaced_block_is_found_though_it_is_often_there_twice),
          CASE(a_stack_is_not_blamed_for_far_more_than_it_kept),
          CASE(a_trifle_in_one_rank_is_not_waited_for_beside_the_leak_of_another),
          CASE(beside_a_named_leak_only_a_larger_remainder_gets_the_reserve),
          CASE(a_job_that_has_rested_need_not_wait_for_its_census_to_be_sure),
          CASE(a_resting_job_that_leaks_is_not_called_steady_for_lack_of_samples),
          CASE(a_neighbours_tmpfs_is_not_the_jobs_and_starves_no_window),
          CASE(a_long_history_stays_bounded_and_keeps_its_start))

/* What the agent decides without a kernel: labels, rules, rest and its share of a CPU. */
#include "unit.h"

#include "agent/rules.h"
#include "session/cpu_limits.h"
#include "session/glance.h"
#include "session/idle_policy.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static struct identity *placed(const char *cgroups, const char *environment)
{
	struct identity *identity = g_new0(struct identity, 1);

	identity->uid = g_strdup("1000");
	identity->user = g_strdup("ops");
	identity->command = g_strdup("python");
	identity->command_line = g_strdup("python /srv/train.py --fast");
	identity->cgroups = g_strdup(cgroups);
	identity__place(identity, environment, strlen(environment));
	return identity;
}

TEST(each_runtime_is_recognised)
{
	/* NOLINTBEGIN(bugprone-suspicious-missing-comma) */
	static const struct {
		const char *cgroups, *environment, *container, *pod_uid, *slurm_job;
	} cases[] = {
		{"4:memory:/docker/" ID "\n0::/\n", "", "0123456789ab", "", ""},
		{"0::/machine.slice/libpod-" ID ".scope/container\n", "", "0123456789ab", "", ""},
		{"0::/kubepods/burstable/pod11111111-2222-3333-4444-555555555555/" ID "\n", "",
	         "0123456789ab", "11111111-2222-3333-4444-555555555555", ""},
		{"0::/system.slice/slurmstepd.scope/job_77/step_batch/user/task_0\n",
	         "SLURM_JOB_ID=5", "", "", "77"},
		{"0::/user.slice/job_3\n", "SLURM_JOB_ID=5", "", "", "5"},
		{"0::/user.slice/session-2.scope\n", "NOT_SLURM_JOB_ID=5", "", "", ""},
	};
	/* NOLINTEND(bugprone-suspicious-missing-comma) */

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct identity *identity = placed(cases[i].cgroups, cases[i].environment);

		assert_string_equal(identity->container ?: "", cases[i].container);
		assert_string_equal(identity->pod_uid ?: "", cases[i].pod_uid);
		assert_string_equal(identity->slurm_job ?: "", cases[i].slurm_job);
		identity__free(identity);
	}
}

TEST(the_agents_own_container_makes_no_colleagues)
{
	struct identity *inside = placed("0::/docker/" ID, ""), *host = placed("0::/", "");

	assert_true(identity__is_colleague(inside, inside, host));
	assert_false(identity__is_colleague(inside, inside, inside));
	assert_false(identity__is_colleague(host, host, inside));
	identity__free(inside);
	identity__free(host);
}

TEST(rules_narrow_the_jobs_down)
{
	static const struct {
		const char *text;
		bool is_allowed;
	} cases[] = {
		{"", true},
		{"only_users = root, op*", true},
		{"only_users = 0", false},
		{"ignore_users = 1000", false},
		{"only_cgroups = /batch/*", true},
		{"only_cgroups = /system.slice/*", false},
		{"ignore_cgroups = /batch/a/*", false},
		{"ignore_commands = *--fast*", false},
		{"ignore_commands = pyth", true},
	};
	struct identity *identity = placed("1:cpu:/\n0::/batch/a\n", "");

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct config *config = config__new();
		struct error error;

		assert_int_equal(
			config__parse(config, cases[i].text, strlen(cases[i].text), "", &error), 0);
		assert_int_equal(rules__allow(config, identity), cases[i].is_allowed);
		config__free(config);
	}
	identity__free(identity);
}

/* Returns the share of a day for which a job that is always steady has probes. */
static double awake_share(bool is_creeping, double tooth_bytes)
{
	struct sample *sample = sample__new(0);
	struct report *report = report__new(sample);
	struct idle_policy rest = {.is_resting = true};
	int awake = 0;

	report->verdict = VERDICT_STEADY;
	g_array_append_vals(report->resources, &(struct resource){.is_creeping = is_creeping}, 1);
	for (int second = 1; second <= 86400; second++) {
		sample->host_bytes = (int64_t)(1e9 + tooth_bytes * g_random_double());
		idle_policy__decide(&rest, report, second);
		awake += !rest.is_resting;
	}
	report__free(report);
	sample__free(sample);
	return awake / 86400.0;
}

TEST(false_alarms_keep_no_job_awake)
{
	assert_true(awake_share(false, 0) == 0);
	assert_true(awake_share(false, 5e9) < 0.005);
	assert_near(awake_share(true, 0), 0.045, 0.2);
}

/* Returns when a glance first finds a departure. They come each 2 s, and a sample each 120 s. */
static int first_departure_s(double tooth_bytes, int leak_from_s, double leak_bytes_per_s)
{
	struct glances glances = {0};

	for (int second = 0; second < 7200; second += 2) {
		double bytes = 1e9 + tooth_bytes * (second % 60) / 58 +
		               leak_bytes_per_s * MAX(second - leak_from_s, 0);

		if (glances__add(&glances, (int64_t)bytes, second) && second > 120)
			return second;
		if (second % 120 == 0)
			glances__accept(&glances);
	}
	return 0;
}

TEST(a_glance_sees_a_leak_and_no_sawtooth)
{
	for (int round = 0; round < 50; round++) {
		double tooth_bytes = g_random_double_range(0, 5e9);
		int from_s = g_random_int_range(300, 6000);

		assert_int_equal(first_departure_s(tooth_bytes, 0, 0), 0);
		assert_in_range(first_departure_s(0, from_s, 1e6), from_s + 1, from_s + 12);
		assert_in_range(first_departure_s(tooth_bytes, from_s, 1e6), from_s + 1,
		                from_s + 70);
	}
}

TEST(a_still_job_is_sampled_ever_more_rarely_unless_it_is_at_risk)
{
	struct sample *before = sample__new(995), *latest = sample__new(1000);
	struct report *report = report__new(latest);
	g_autoptr(GPtrArray) history = g_ptr_array_new();
	struct idle_policy policy = {.is_resting = true};

	g_ptr_array_add(history, before);
	g_ptr_array_add(history, latest);
	report->history = history;
	report->verdict = VERDICT_STEADY;
	latest->limit.room_bytes = INT64_C(100) << 30;
	assert_near(idle_policy__still_s(&policy, report, 1000), 20, 1e-6);
	before->at_s = 900;
	assert_near(idle_policy__still_s(&policy, report, 1000), 120, 1e-6);
	policy.stirred_s = 999;
	assert_near(idle_policy__still_s(&policy, report, 1000), 4, 1e-6);
	latest->limit.room_bytes = 200 << 20;
	assert_near(idle_policy__still_s(&policy, report, 1000), 2, 1e-6);
	g_array_append_vals(latest->gpus, &(struct gpu_sample){0}, 1);
	assert_true(idle_policy__still_s(&policy, report, 1000) == 0);
	report__free(report);
	sample__free(before);
	sample__free(latest);
}

TEST(many_jobs_take_no_more_than_one)
{
	for (enum stage stage = STAGE_OPENING; stage <= STAGE_RESTING; stage++) {
		int jobs = g_random_int_range(2, 128);
		struct cpu_limits one = cpu_limits__for(stage, &(struct host_load){1, 1, false});
		struct cpu_limits each =
			cpu_limits__for(stage, &(struct host_load){jobs, jobs, false});

		assert_near(jobs * (each.sample + each.census), one.sample + one.census, 1e-6);
	}
}

RUN_TESTS(CASE(each_runtime_is_recognised), CASE(the_agents_own_container_makes_no_colleagues),
          CASE(rules_narrow_the_jobs_down), CASE(false_alarms_keep_no_job_awake),
          CASE(a_glance_sees_a_leak_and_no_sawtooth),
          CASE(a_still_job_is_sampled_ever_more_rarely_unless_it_is_at_risk),
          CASE(many_jobs_take_no_more_than_one))

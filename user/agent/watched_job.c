#include "agent/watched_job.h"

#include <math.h>
#include <string.h>
#include <sys/syscall.h>

#include "agent/events.h"
#include "base/text.h"
#include "model/history.h"
#include "report/death_summary.h"

/* A kill of the agent loses at most this much. */
#define WRITE_PERIOD_S         5.0
#define RESTING_WRITE_PERIOD_S 120.0
#define RETRY_S                300.0

static json_t *labels_of(const struct ward *ward)
{
	const struct identity *identity = ward->identity;

	/* clang-format off */
	return json_pack("{ss si so so so so so so}",
		"job_id", identity->id,
		"pid", job__root(ward->job)->pid,
		"user", text__to_json(identity->user),
		"command", text__to_json(identity->command),
		"container_id", text__to_json(identity->container),
		"pod_uid", text__to_json(identity->pod_uid),
		"pod_name", text__to_json(identity->pod_name),
		"slurm_job", text__to_json(identity->slurm_job));
	/* clang-format on */
}

static json_t *culprit_of(const struct report *report)
{
	const struct finding *finding = report__culprit(report, ANY_RESOURCE);
	const struct resource *resource = finding ? report__resource(report, finding->gpu) : NULL;
	const struct frame *site = finding && finding->stack ? finding->stack->site : NULL;

	if (!finding)
		return json_null();
	/* clang-format off */
	return json_pack("{so ss ss sI so so so}",
		"id", json_sprintf("%08x", finding->id),
		"resource", resource->name,
		"kind", kind_names[finding->kind],
		"bytes_per_s", llround(finding->bytes_per_s),
		"seconds_to_limit", resource->seconds_to_limit ? json_integer(llround(resource->seconds_to_limit)) : json_null(),
		"file", text__to_json(site ? site->file ?: site->module : NULL),
		"line", site && site->line ? json_integer(site->line) : json_null());
	/* clang-format on */
}

static json_t *status_of(const struct ward *ward)
{
	const struct report *report = job__report(ward->job);
	json_t *status = labels_of(ward);

	/* clang-format off */
	json_object_update_new(status, json_pack("{ss sI so so so so}",
		"verdict", verdict_names[report->verdict],
		"used_bytes", (json_int_t)report->latest->host_bytes,
		"finding", culprit_of(report),
		"end", text__to_json(report->death ? end_names[report->death->end] : NULL),
		"cause", text__to_json(cause_names[report->cause]),
		"recording", text__to_json(ward->recording)));
	/* clang-format on */
	return status;
}

struct ward *ward__new(struct job *job, struct identity *identity, struct store *store,
                       struct tally *tally, const char *links)
{
	struct ward *ward = g_new(struct ward, 1);

	*ward = (struct ward){
		.job = job,
		.identity = identity,
		.owner = job__root(job)->owner,
		.exit_fd = (int)syscall(SYS_pidfd_open, job__root(job)->pid, 0),
		.store = store,
		.tally = tally,
		.run = {.started_unix_s = clock_s(CLOCK_REALTIME), .links = links},
		.was_resting = true,
	};
	tally->jobs++;
	events__log("job_found", labels_of(ward));
	return ward;
}

static void close_recording(struct ward *ward)
{
	g_clear_pointer(&ward->writer, writer__free);
	if (ward->recording)
		store__release(ward->store, ward->recording);
}

void ward__free(struct ward *ward)
{
	if (!ward)
		return;
	close_recording(ward);
	close_fd(&ward->exit_fd);
	job__free(ward->job);
	identity__free(ward->identity);
	g_free(ward->recording);
	g_free(ward);
}

static int open_recording(struct ward *ward, struct error *error)
{
	g_autoptr(GDateTime) found =
		g_date_time_new_from_unix_utc((int64_t)ward->run.started_unix_s);
	g_autofree char *when = g_date_time_format(found, "%Y%m%d-%H%M%S");
	g_autofree char *name = g_strdup_printf("%s-%d", when, job__root(ward->job)->pid);
	int err;

	g_free(ward->recording);
	ward->recording = store__reserve(ward->store, ward->owner, name);
	err = writer__create(ward->recording, -1, -1, &ward->writer, error);
	if (!err && store__share(ward->recording, ward->owner, error))
		events__log_error("sharing_failed", error);
	return err;
}

static int write_entry(const struct ward *ward, const char *state, struct error *error)
{
	json_t *entry = status_of(ward);
	int err;

	/* clang-format off */
	json_object_update_new(entry, json_pack("{si ss so sI sI}",
		"schema", 1,
		"state", state,
		"name", text__to_json(job__report(ward->job)->latest->name),
		"found_unix_s", llround(ward->run.started_unix_s),
		"updated_unix_s", llround(clock_s(CLOCK_REALTIME))));
	/* clang-format on */
	err = store__write_entry(ward->recording, ward->owner, entry, error);
	json_decref(entry);
	return err;
}

/* After a failure the next attempt starts a new file, from the history that is in memory. */
static bool record(struct ward *ward)
{
	const char *state = !ward->run.ending                    ? "running"
	                    : strcmp(ward->run.ending, "exited") ? "interrupted"
	                                                         : "ended";
	struct error error, ignored;
	int err = ward->writer ? 0 : open_recording(ward, &error);

	ward->run.elapsed_s = now_s() - job__started_s(ward->job);
	ward->write_due_s =
		now_s() + (job__is_resting(ward->job) ? RESTING_WRITE_PERIOD_S : WRITE_PERIOD_S);
	if (!err) {
		writer__share_with_others(ward->writer, ward->most_recording_bytes);
		err = writer__update(ward->writer, job__history(ward->job), &ward->run, &error)
		              ?: write_entry(ward, state, &error);
	}
	if (!err)
		return true;
	events__log_error("recording_failed", &error);
	ward->tally->recording_failures++;
	ward->write_due_s = now_s() + RETRY_S;
	if (ward->writer)
		write_entry(ward, "interrupted", &ignored);
	close_recording(ward);
	g_clear_pointer(&ward->recording, g_free);
	return false;
}

static void count_expenses(struct ward *ward, const struct expenses *expenses)
{
	ward->tally->lost_s += fmax(expenses->lost_s - ward->expenses.lost_s, 0);
	for (size_t kind = 0; kind < DROP_KINDS; kind++)
		ward->tally->dropped[kind] +=
			expenses->dropped[kind] -
			MIN(ward->expenses.dropped[kind], expenses->dropped[kind]);
	ward->expenses = *expenses;
}

static void tell_deaths(struct ward *ward, const GArray *deaths)
{
	size_t first = deaths->len;

	while (first && !(g_array_index(deaths, struct death, first - 1).at_s == ward->death_s &&
	                  g_array_index(deaths, struct death, first - 1).pid == ward->death_pid))
		first--;
	for (size_t i = first; i < deaths->len; i++) {
		const struct death *death = &g_array_index(deaths, struct death, i);
		json_t *fields;

		ward->death_s = death->at_s;
		ward->death_pid = death->pid;
		ward->tally->ends[death->end]++;
		if (death->end < END_CGROUP_OOM)
			continue;
		ward->oom_unix_s = ward->run.started_unix_s + death->at_s;
		fields = status_of(ward);
		json_object_set_new(fields, "victim_pid", json_integer(death->pid));
		events__log("oom_kill", fields);
	}
}

void ward__keep(struct ward *ward)
{
	const struct report *report = job__report(ward->job);
	const struct finding *culprit;
	bool is_news;

	if (!report || report->latest->id == ward->sample_id)
		return;
	culprit = report__culprit(report, ANY_RESOURCE);
	is_news =
		report->verdict != ward->verdict || (culprit ? culprit->id : 0) != ward->culprit_id;
	ward->sample_id = report->latest->id;
	ward->verdict = report->verdict;
	ward->culprit_id = culprit ? culprit->id : 0;
	count_expenses(ward, &report->latest->expenses);
	if (ward->was_resting != job__is_resting(ward->job)) {
		ward->was_resting = !ward->was_resting;
		ward->write_due_s = 0;
		events__log(ward->was_resting ? "probes_off" : "probes_on", labels_of(ward));
	}
	if ((is_news && ward->writer) || report->latest->is_landmark ||
	    now_s() >= ward->write_due_s)
		record(ward);
	if (is_news)
		events__log("verdict", status_of(ward));
	tell_deaths(ward, report->latest->deaths);
}

void ward__end(struct ward *ward, const char *ending)
{
	const struct report *report;
	g_autofree char *story = NULL;
	json_t *fields;

	job__finish(ward->job);
	report = job__report(ward->job);
	ward->run.ending = ending;
	count_expenses(ward, &report->latest->expenses);
	/* A reader who holds the file must not cost the dump. */
	if (!record(ward))
		record(ward);
	tell_deaths(ward, report->latest->deaths);
	story = report->death ? story__of_death(report) : NULL;
	fields = status_of(ward);
	json_object_set_new(fields, "summary", text__to_json(story));
	events__log(strcmp(ending, "exited") ? "job_left" : "job_ended", fields);
}

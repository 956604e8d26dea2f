#include "agent/agent.h"

#include <fcntl.h>
#include <malloc.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>

#include "agent/events.h"
#include "agent/finder.h"
#include "agent/metrics.h"
#include "agent/server.h"
#include "base/signals.h"
#include "base/text.h"
#include "base/version.h"
#include "inspect/cgroup.h"

#define CONSUME_SLICE_S 0.004
/* Looking for jobs and making the page of metrics take at most this share of a CPU. */
#define ROUND_S       2.0
#define ROUND_DUTY    0.001
#define MOST_ROUND_S  10.0
#define TRIM_PERIOD_S 600.0
#define TRIM_DELAY_S  3.0
/* The size of the smallest of the kernel's tables. No job may have more than half of it. */
#define SHARED_ENTRIES 65536
#define MAX_BLOCKS     (1 << 17)
/* A job that was left out is counted until it has not been met for this long. */
#define LEFT_OUT_S 90.0

struct agent {
	const struct agent_opts *opts;
	struct config *config;
	struct identity *own;
	struct tracer tracer;
	struct store store;
	struct server *server;
	struct finder *finder;
	struct metrics metrics;
	GPtrArray *watched_jobs;
	GHashTable *left_out; /* pid to the second at which it was last met */
	int signal_fd;
	double round_due_s, trim_due_s;
	bool is_stopping;
};

static void on_stack(void *context, const struct stack_event *event)
{
	ptr_array_for_each (struct watched_job, watched, ((struct agent *)context)->watched_jobs)
		job__on_stack(watched->job, event);
}

static void on_memory_copy(void *context, const struct memory_copy *copy)
{
	ptr_array_for_each (struct watched_job, watched, ((struct agent *)context)->watched_jobs)
		job__on_memory_copy(watched->job, copy);
}

/* The jobs that have probes share the host's budget, and all share the state folder. */
static void ration(const struct agent *agent)
{
	const struct config *config = agent->config;
	int awake = MAX(agent->tracer.load.awake_jobs, 1);

	ptr_array_for_each (struct watched_job, watched, agent->watched_jobs) {
		job__ration(watched->job, fmin(config->overhead, config->host_overhead / awake),
		            SHARED_ENTRIES / MAX(awake, 2));
		watched->most_recording_bytes =
			(int64_t)(config->keep_bytes / 2 / agent->watched_jobs->len);
	}
}

static void take_on(struct agent *agent, struct process *process)
{
	struct identity *identity = identity__read(process);
	struct job_opts opts = {.budget = agent->config->overhead,
	                        .reader = process->owner,
	                        .may_rest = true,
	                        .cgroup = agent->config->cgroup};
	const struct watched_job *colleague = NULL;

	ptr_array_for_each (struct watched_job, watched, agent->watched_jobs)
		if (identity__is_colleague(watched->identity, identity, agent->own))
			colleague = watched;
	if (!colleague && (int)agent->watched_jobs->len < agent->config->max_jobs &&
	    kernel__free_slots(agent->tracer.kernel)) {
		g_hash_table_remove(agent->left_out, GINT_TO_POINTER(process->pid));
		g_ptr_array_add(
			agent->watched_jobs,
			watched_job__new(job__new(&agent->tracer, process, &opts), identity,
		                         &agent->store, &agent->metrics.counters,
		                         link_kind_names[kernel__link_kind(agent->tracer.kernel)]));
		return;
	}
	if (colleague)
		job__enlist(colleague->job, process);
	else if (g_hash_table_insert(agent->left_out, GINT_TO_POINTER(process->pid),
	                             GSIZE_TO_POINTER((size_t)now_s())))
		events__log("job_left_out",
		            json_pack("{ss si ss}", "job_id", identity->id, "pid", process->pid,
		                      "remedy", "Raise max_jobs, or narrow the rules."));
	identity__free(identity);
	process__free(process);
}

static void let_go(struct agent *agent, size_t index, const char *ending)
{
	struct watched_job *watched = agent->watched_jobs->pdata[index];

	watched_job__end(watched, ending);
	metrics__note_kill(&agent->metrics, watched);
	g_ptr_array_remove_index(agent->watched_jobs, index);
	watched_job__free(watched);
	agent->round_due_s = fmin(agent->round_due_s, now_s() + 0.2);
	agent->trim_due_s = fmin(agent->trim_due_s, now_s() + TRIM_DELAY_S);
}

/* Keeps the setting as it was. The pointer itself stays, since jobs hold on to it. */
static void keep_setting(const char *name, char **old, char **new, json_t *kept)
{
	if (g_strcmp0(*old, *new))
		json_array_append_new(kept, json_string(name));
	g_free(*new);
	*new = g_steal_pointer(old);
}

static void log_config_warnings(const struct config *config)
{
	array_for_each (struct config_warning, warning, config->warnings)
		events__log("config_warning",
		            json_pack("{ss so ss}", "setting", warning->setting, "warning",
		                      text__to_json(warning->message.what), "remedy",
		                      warning->message.remedy));
}

static void reload(struct agent *agent)
{
	struct error error;
	struct config *config = agent->opts->load_config(agent->opts->context, &error),
		      *old = agent->config;
	json_t *kept;

	agent->metrics.is_config_bad = !config;
	agent->round_due_s = agent->trim_due_s = 0;
	if (!config) {
		events__log_error("reload_failed", &error);
		return;
	}
	kept = json_array();
	keep_setting("listen", &old->listen, &config->listen, kept);
	keep_setting("state_dir", &old->state_dir, &config->state_dir, kept);
	keep_setting("cgroup", &old->cgroup, &config->cgroup, kept);
	config__free(old);
	agent->config = config;
	log_config_warnings(config);
	events__log("reloaded", json_pack("{so}", "needs_restart", kept));
	finder__forget(agent->finder);
	for (size_t i = agent->watched_jobs->len; i--;)
		if (!rules__allow(config,
		                  ((struct watched_job *)agent->watched_jobs->pdata[i])->identity))
			let_go(agent, i, "interrupted");
}

static gboolean is_long_gone(void *pid, void *met_s, void *unused)
{
	(void)unused;
	return now_s() > (double)GPOINTER_TO_SIZE(met_s) + LEFT_OUT_S ||
	       !process__started_ticks(GPOINTER_TO_INT(pid));
}

static void make_round(struct agent *agent)
{
	double cpu_s;

	if (now_s() >= agent->trim_due_s) {
		store__trim(&agent->store, agent->config->keep_bytes, agent->config->keep_s);
		malloc_trim(0);
		agent->trim_due_s = now_s() + TRIM_PERIOD_S;
	}
	cpu_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
	finder__scan(agent->finder, agent->config);
	g_hash_table_foreach_remove(agent->left_out, is_long_gone, NULL);
	agent->metrics.left_out_jobs = g_hash_table_size(agent->left_out);
	server__publish(agent->server,
	                metrics__render(&agent->metrics, agent->watched_jobs, agent->config,
	                                &agent->store, agent->tracer.kernel));
	agent->round_due_s =
		now_s() + CLAMP((clock_s(CLOCK_THREAD_CPUTIME_ID) - cpu_s) / ROUND_DUTY, ROUND_S,
	                        MOST_ROUND_S);
}

/* While a window slows one job, nothing is done that could keep it from closing. */
static bool is_any_slowed(const struct agent *agent)
{
	ptr_array_for_each (struct watched_job, watched, agent->watched_jobs)
		if (job__is_slowed(watched->job))
			return true;
	return false;
}

/* Returns how long it can wait for the next call. */
static double work(struct agent *agent)
{
	bool may_block = !is_any_slowed(agent);
	double wait_s = MOST_ROUND_S;
	struct process *found;

	ration(agent);
	ptr_array_for_each (struct watched_job, watched, agent->watched_jobs) {
		wait_s = fmin(wait_s, job__work(watched->job, may_block));
		may_block &= !job__is_slowed(watched->job);
		if (may_block) {
			watched_job__keep(watched);
			metrics__note_kill(&agent->metrics, watched);
		}
	}
	if (!may_block)
		return wait_s;
	if (now_s() >= agent->round_due_s)
		make_round(agent);
	found = finder__next(agent->finder, agent->config);
	if (found)
		take_on(agent, found);
	return found || finder__has_more(agent->finder)
	               ? 0
	               : fmin(wait_s, agent->round_due_s - now_s());
}

static void wait_for_events(struct agent *agent, double wait_s)
{
	struct pollfd fds[2 + MOST_JOBS] = {
		{.fd = agent->signal_fd, .events = POLLIN},
		{.fd = kernel__events_fd(agent->tracer.kernel), .events = POLLIN},
	};
	/* Closing a job's books can take a while, and so waits for a window to end. */
	size_t count = is_any_slowed(agent) ? 0 : agent->watched_jobs->len;
	struct signalfd_siginfo signal;

	for (size_t i = 0; i < count; i++)
		fds[2 + i] = (struct pollfd){
			.fd = ((struct watched_job *)agent->watched_jobs->pdata[i])->exit_fd,
			.events = POLLIN};
	poll(fds, 2 + count, (int)ceil(1000 * fmax(wait_s, 0)));
	kernel__consume(agent->tracer.kernel, now_s() + CONSUME_SLICE_S);
	for (size_t i = count; i--;)
		if (fds[2 + i].revents ||
		    job__has_ended(((struct watched_job *)agent->watched_jobs->pdata[i])->job))
			let_go(agent, i, "exited");
	if (!fds[0].revents || read(agent->signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGHUP)
		reload(agent);
	else if (signal.ssi_signo == SIGUSR1)
		ptr_array_for_each (struct watched_job, watched, agent->watched_jobs)
			watched->write_due_s = 0;
	else
		agent->is_stopping = signal.ssi_signo != SIGTSTP && signal.ssi_signo != SIGUSR2;
}

/* A container's own cgroup namespace would hide the limits of the jobs outside it. */
static void share_cgroups_with_init(void)
{
	auto_close int fd = open("/proc/1/ns/cgroup", O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		setns(fd, CLONE_NEWCGROUP);
}

static int start(struct agent *agent, struct error *error)
{
	const struct config *config = agent->config;
	struct kernel_opts kernel_opts = {.newest_link = agent->opts->newest_link,
	                                  .max_blocks = MAX_BLOCKS,
	                                  .max_processes = MAX_PROCESSES,
	                                  .on_stack = on_stack,
	                                  .on_memory_copy = on_memory_copy,
	                                  .context = agent};
	struct process *self;
	int err;

	if (config->cgroup && !cgroup__is_one(config->cgroup))
		return error__set(error, ENOENT,
		                  "Give its folder, such as /sys/fs/cgroup/system.slice.",
		                  "%s is not a cgroup", config->cgroup);
	share_cgroups_with_init();
	err = tracer__open(&agent->tracer, &kernel_opts, error) ?: store__open(&agent->store, config->state_dir, error) ?: server__start(config->listen, &agent->server, error) ?: process__open(getpid(), &self, error);
	if (err)
		return err;
	agent->own = identity__read(self);
	process__free(self);
	agent->finder = finder__new(agent->tracer.kernel);
	make_round(agent);
	log_config_warnings(config);
	events__log("started", json_pack("{ss ss si so so}", "version", MEMTRACE_VERSION, "listen",
	                                 config->listen, "port", server__port(agent->server),
	                                 "state_dir", text__to_json(config->state_dir), "cgroup",
	                                 text__to_json(config->cgroup)));
	return 0;
}

int agent__run(struct config *config, const struct agent_opts *opts, struct error *error)
{
	struct agent agent = {.opts = opts,
	                      .config = config,
	                      .watched_jobs = g_ptr_array_new(),
	                      .left_out = g_hash_table_new(NULL, NULL),
	                      .signal_fd = signals__open()};
	int err;

	metrics__init(&agent.metrics);
	err = start(&agent, error);
	while (!err && !agent.is_stopping)
		wait_for_events(&agent, work(&agent));
	while (agent.watched_jobs->len)
		let_go(&agent, agent.watched_jobs->len - 1, "interrupted");
	if (!err)
		events__log("stopped", NULL);
	server__stop(agent.server);
	finder__free(agent.finder);
	store__close(&agent.store);
	tracer__close(&agent.tracer);
	metrics__clear(&agent.metrics);
	identity__free(agent.own);
	config__free(agent.config);
	g_hash_table_unref(agent.left_out);
	g_ptr_array_unref(agent.watched_jobs);
	close_fd(&agent.signal_fd);
	return err;
}

#include "cli/attach.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include "report/output.h"
#include "trace/job.h"

/* The governor must get its turn even while stacks keep coming. */
#define CONSUME_SLICE_S 0.004

struct session {
	const struct options *options;
	struct toolkit toolkit;
	struct job *job;
	FILE *out;
	int signal_fd, exit_fd;
};

static void on_stack(void *context, const struct stack_event *event)
{
	const struct session *session = context;

	if (session->job)
		job__on_stack(session->job, event);
}

static int print_report(const struct session *session, const char *ending, struct error *error)
{
	const struct options *options = session->options;
	const char *no_colour = g_getenv("NO_COLOR");
	struct output_opts opts = {
		.is_final = ending,
		.is_exact = options->is_exact,
		.has_colour = isatty(fileno(session->out)) && !(no_colour && *no_colour) &&
	                      g_strcmp0(g_getenv("TERM"), "dumb"),
		.top = options->top,
		.elapsed_s = now_s() - job__started_s(session->job),
		.ending = ending,
		.links = link_kind_names[kernel__link_kind(session->toolkit.kernel)],
	};

	(options->is_json ? output__json : output__text)(session->out, job__report(session->job),
	                                                 &opts);
	if (fflush(session->out) || ferror(session->out))
		return error__set(error, errno ?: EIO,
		                  "Send the reports somewhere else, with --report-file.",
		                  "cannot write the report: %s", g_strerror(errno));
	return 0;
}

/* Waits for events for at most that long. Returns why the trace must end, or NULL. */
static const char *wait_for_events(const struct session *session, double wait_s)
{
	struct pollfd fds[] = {
		{.fd = session->signal_fd, .events = POLLIN},
		{.fd = session->exit_fd, .events = POLLIN},
		{.fd = kernel__events_fd(session->toolkit.kernel), .events = POLLIN},
	};

	poll(fds, G_N_ELEMENTS(fds), (int)ceil(1000 * fmax(wait_s, 0)));
	kernel__consume(session->toolkit.kernel, now_s() + CONSUME_SLICE_S);
	if (fds[0].revents)
		return "interrupted";
	return fds[1].revents || job__has_ended(session->job) ? "exited" : NULL;
}

static int trace(const struct session *session, struct error *error)
{
	const struct options *options = session->options;
	double started_s = job__started_s(session->job), report_s = started_s + options->interval_s;
	double end_s =
		started_s + fmin(options->duration_s ?: INFINITY,
	                         options->count ? options->count * options->interval_s : INFINITY);
	const char *ending = NULL;
	uint64_t failures = 0;
	int err = 0;

	while (!ending && !err) {
		double wait_s = job__work(session->job), now = now_s();

		const struct report *report = job__report(session->job);

		if (now >= end_s) {
			ending = "duration";
		} else if (report && report->latest->failure.count > failures) {
			failures = report->latest->failure.count;
			err = print_report(session, NULL, error);
		} else if (now >= report_s && report && !job__is_slowed(session->job)) {
			report_s += options->interval_s *
			            (1 + floor((now - report_s) / options->interval_s));
			err = print_report(session, NULL, error);
		} else {
			ending = wait_for_events(
				session,
				fmin(wait_s,
			             (report_s > now ? fmin(report_s, end_s) : end_s) - now));
		}
	}
	job__finish(session->job);
	return err ?: print_report(session, ending, error);
}

/* Blocked before any thread starts, so that the signals can only arrive here. */
static int open_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	/* A stopped memtrace could not close its window, and the job would stay slow. */
	signal(SIGTSTP, SIG_IGN);
	signal(SIGTTOU, SIG_IGN);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

/* Each process takes a few dozen descriptors, and each library one. */
static void allow_many_files(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files))
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

static int open_output(struct session *session, struct error *error)
{
	const char *path = session->options->report_file;

	session->out = path ? fopen(path, "ae") : stdout;
	if (!session->out)
		return error__set(error, errno,
		                  "Name a file in a folder that exists and is writable.",
		                  "cannot open %s: %s", path, g_strerror(errno));
	return 0;
}

static int start(struct session *session, struct error *error)
{
	const struct options *options = session->options;
	struct toolkit *toolkit = &session->toolkit;
	struct kernel_opts kernel_opts = {options->newest_link, options->max_blocks,
	                                  options->is_exact, on_stack, session};
	struct process *root;
	int err;

	if (options->pid == getpid())
		return error__set(error, EINVAL, "Give the pid of the job.",
		                  "%d is memtrace itself", options->pid);
	err = process__open(options->pid, &root, error);
	if (err)
		return err;
	session->exit_fd = (int)syscall(SYS_pidfd_open, options->pid, 0);
	err = toolkit__open(toolkit, &kernel_opts, error) ?: open_output(session, error);
	if (err) {
		process__free(root);
		return err;
	}
	session->job =
		job__new(toolkit, root, &(struct job_opts){options->budget, options->is_exact});
	return 0;
}

int attach__run(const struct options *options, struct error *error)
{
	struct session session = {.options = options, .signal_fd = open_signals(), .exit_fd = -1};
	int err;

	allow_many_files();

	err = start(&session, error) ?: trace(&session, error);
	job__free(session.job);
	toolkit__close(&session.toolkit);
	if (session.out && session.out != stdout)
		fclose(session.out);
	close_fd(&session.exit_fd);
	close_fd(&session.signal_fd);
	return err;
}

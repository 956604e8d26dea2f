#include "cli/attach.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include "base/signals.h"
#include "cli/command.h"
#include "cli/leak_status.h"
#include "cli/recorder.h"
#include "cli/status.h"
#include "session/process_tree.h"

/* The governor must get its turn even while stacks keep coming. */
#define CONSUME_SLICE_S 0.004

struct session {
	const struct options *options;
	struct command command;
	struct tracer tracer;
	struct job *job;
	struct recorder recorder;
	struct run run;
	FILE *out;
	int signal_fd, exit_fd;
	bool wants_dump;
	uint64_t landmark_id; /* the last that was reported */
};

static void on_stack(void *context, const struct stack_event *event)
{
	const struct session *session = context;

	if (session->job)
		job__on_stack(session->job, event);
}

static void on_memory_copy(void *context, const struct memory_copy *copy)
{
	const struct session *session = context;

	if (session->job)
		job__on_memory_copy(session->job, copy);
}

static int print_report(const struct session *session, struct error *error)
{
	struct output_opts opts = {
		.is_final = session->run.ending,
		.is_exact = session->run.is_exact,
		.top = session->options->top,
		.elapsed_s = session->run.elapsed_s,
		.ending = session->run.ending,
		.links = session->run.links,
	};

	return stream__print(session->out, session->options->format, job__report(session->job),
	                     &opts, error);
}

/* Returns whether it ends the trace. A started command gets the signal instead. */
static bool take_signal(struct session *session)
{
	struct signalfd_siginfo info;

	if (read(session->signal_fd, &info, sizeof(info)) != sizeof(info))
		return false;
	if (info.ssi_signo == SIGUSR1) {
		session->wants_dump = true;
		return false;
	}
	/* Stopped beside a job that runs, memtrace could not close its window. */
	if (!session->command.pid)
		return info.ssi_signo != SIGTSTP && info.ssi_signo != SIGUSR2;
	/* The terminal has sent it to both of us. */
	if (info.ssi_code != SI_KERNEL && !session->command.has_ended)
		kill(session->command.pid, (int)info.ssi_signo);
	if (info.ssi_signo == SIGTSTP)
		raise(SIGSTOP);
	return false;
}

/* Waits for events for at most that long. Returns why the trace must end, or NULL. */
static const char *wait_for_events(struct session *session, double wait_s)
{
	struct pollfd fds[] = {
		{.fd = session->signal_fd, .events = POLLIN},
		{.fd = session->exit_fd, .events = POLLIN},
		{.fd = kernel__events_fd(session->tracer.kernel), .events = POLLIN},
	};

	poll(fds, G_N_ELEMENTS(fds), (int)ceil(1000 * fmax(wait_s, 0)));
	kernel__consume(session->tracer.kernel, now_s() + CONSUME_SLICE_S);
	if (fds[0].revents && take_signal(session))
		return "interrupted";
	return fds[1].revents || job__has_ended(session->job) ? "exited" : NULL;
}

/* Keeps what is new. Returns whether it calls for a report at once. */
static bool keep(struct session *session)
{
	const struct report *report = job__report(session->job);
	const GPtrArray *history = job__history(session->job);
	bool is_news = report->latest->is_landmark && report->latest->id != session->landmark_id;
	bool is_wanted = session->wants_dump;

	session->wants_dump = false;
	session->landmark_id = report->latest->id;
	if ((is_news && report->cause) || is_wanted)
		recorder__dump(&session->recorder, history, &session->run,
		               is_news && report->cause);
	else
		recorder__update(&session->recorder, history, &session->run);
	return is_news || is_wanted;
}

static int trace(struct session *session, struct error *error)
{
	const struct options *options = session->options;
	double started_s = job__started_s(session->job), report_s = options->interval_s;
	double end_s = fmin(options->duration_s ?: INFINITY,
	                    options->count ? options->count * options->interval_s : INFINITY);
	const char *ending = NULL;
	int err = 0;

	while (!ending && !err) {
		double wait_s = job__work(session->job, true), now = now_s() - started_s;
		const struct report *report = job__report(session->job);
		bool may_block =
			report && (!job__is_slowed(session->job) || report->latest->is_landmark);

		session->run.elapsed_s = now;
		if (now >= end_s) {
			ending = "duration";
		} else if (may_block && (keep(session) || now >= report_s)) {
			report_s = options->interval_s * (1 + floor(now / options->interval_s));
			err = print_report(session, error);
		} else {
			ending = wait_for_events(
				session,
				fmin(wait_s,
			             (report_s > now ? fmin(report_s, end_s) : end_s) - now));
		}
	}
	job__finish(session->job);
	session->run.elapsed_s = now_s() - started_s;
	session->run.ending = ending ?: "interrupted";
	/* The report comes last, since a terminal that has hung up must not cost the dump. */
	keep(session);
	return err ?: print_report(session, error);
}

static int prepare(struct session *session, struct error *error)
{
	const struct options *options = session->options;
	struct kernel_opts kernel_opts = {.newest_link = options->newest_link,
	                                  .max_blocks = options->max_blocks,
	                                  .max_processes = 2 * MOST_TRACEES,
	                                  .is_exact = options->is_exact,
	                                  .on_stack = on_stack,
	                                  .on_memory_copy = on_memory_copy,
	                                  .context = session};
	int err = tracer__open(&session->tracer, &kernel_opts, error);

	err = err
	              ?: stream__open(options->report_file, true,
	                              options->command ? stderr : stdout, &session->out, error);
	return err
	               ?: options->recording
	                  ? recorder__open(&session->recorder, options->recording, error)
	                  : 0;
}

/* If a command cannot be run, this succeeds without a job. */
static int start(struct session *session, struct error *error)
{
	const struct options *options = session->options;
	struct process *root = NULL;
	int err;

	if (options->pid == getpid())
		return error__set(error, EINVAL, "Give the pid of the job.",
		                  "%d is memtrace itself", options->pid);
	err = options->pid ? process__open(options->pid, &root, error) : 0;
	if (root && process__is_32_bit(root))
		err = error__set(error, ENOEXEC, REMEDY_32_BIT, "process %d is a 32-bit program",
		                 options->pid);
	err = err ?: prepare(session, error);
	if (!err && options->command)
		err = command__exec(&session->command, session->tracer.kernel, &root, error);
	if (err || !root) {
		if (session->recorder.writer)
			unlink(writer__path(session->recorder.writer));
		process__free(root);
		return err;
	}
	session->exit_fd = (int)syscall(SYS_pidfd_open, root->pid, 0);
	session->run =
		(struct run){clock_s(CLOCK_REALTIME), 0, options->is_exact,
	                     link_kind_names[kernel__link_kind(session->tracer.kernel)], NULL};
	session->job = job__new(&session->tracer, root,
	                        &(struct job_opts){.budget = options->budget,
	                                           .is_exact = options->is_exact,
	                                           .is_from_start = options->command,
	                                           .warm_up_s = options->warm_up_s});
	if (options->command)
		command__release(&session->command, session->job);
	return 0;
}

/* The trace may end first, and the command then runs on untraced. */
static void see_command_out(struct session *session)
{
	struct pollfd fds[] = {{.fd = session->signal_fd, .events = POLLIN},
	                       {.fd = session->exit_fd, .events = POLLIN}};

	command__abandon(&session->command);
	while (!session->command.has_ended && poll(fds, G_N_ELEMENTS(fds), -1) && !fds[1].revents)
		take_signal(session);
	command__wait(&session->command);
}

int attach__run(const struct options *options)
{
	struct session session = {.options = options, .exit_fd = -1};
	struct error error;
	int err = options->command ? command__fork(&session.command, options->command, &error) : 0,
	    status = STATUS_DONE;

	session.signal_fd = signals__open();
	err = err ?: start(&session, &error);
	if (session.job) {
		err = trace(&session, &error);
		status = leak_status__of(job__report(session.job), options->most_bytes_per_s);
	}
	if (err) {
		error__print(&error);
		status = options->command ? STATUS_CANNOT_TRACE : STATUS_FAILED;
	}
	recorder__close(&session.recorder);
	job__free(session.job);
	tracer__close(&session.tracer);
	stream__close(session.out);
	if (session.command.pid)
		see_command_out(&session);
	close_fd(&session.exit_fd);
	close_fd(&session.signal_fd);
	return session.command.status ?: status;
}

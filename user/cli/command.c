#include "cli/command.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/invoker.h"
#include "cli/status.h"

/*
 * A program whose loader never reports is let go after some 2 s. They are counted in looks, since
 * the clock also runs while the whole machine is held up.
 */
#define LOADING_LOOKS 10000
#define LOOK_US       200

/* The socket closes by itself at the exec, so a byte on it tells that there was none. */
static G_GNUC_NORETURN void give_up(int gate_fd, int status)
{
	send(gate_fd, "", 1, MSG_NOSIGNAL);
	_exit(status);
}

static void run_child(int gate_fd, char **argv)
{
	struct error error;
	char go;

	if (read(gate_fd, &go, 1) != 1)
		_exit(STATUS_CANNOT_TRACE);
	if (!invoker__become(invoker__find())) {
		error__set(&error, errno, "Run memtrace through sudo, or unset SUDO_UID.",
		           "cannot become the user behind sudo: %s", g_strerror(errno));
		error__print(&error);
		give_up(gate_fd, STATUS_CANNOT_TRACE);
	}
	execvp(argv[0], argv);
	error__set(&error, errno,
	           g_getenv("SUDO_UID")
	                   ? "Give its full path: sudo has a PATH of its own."
	                   : "Check its name and its permissions, or give its full path.",
	           "cannot run %s: %s", argv[0], g_strerror(errno));
	go = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
	error__print(&error);
	give_up(gate_fd, go);
}

int command__fork(struct command *command, char **argv, struct error *error)
{
	int gate[2];
	pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) ? -1 : fork();

	if (pid < 0)
		return error__set(error, errno, "Check the limits on processes and open files.",
		                  "cannot start %s: %s", argv[0], g_strerror(errno));
	close(gate[!pid]);
	if (!pid)
		run_child(gate[0], argv);
	*command = (struct command){.pid = pid, .gate_fd = gate[1]};
	return 0;
}

/* Returns whether it has stopped. */
static bool await(struct command *command, int flags)
{
	int status;

	if (command->has_ended || waitpid(command->pid, &status, flags) != command->pid)
		return false;
	command->has_ended = !WIFSTOPPED(status);
	if (command->has_ended)
		command->status =
			WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	return !command->has_ended;
}

bool command__exec(struct command *command, bool has_probes)
{
	char failure;

	if (send(command->gate_fd, "", 1, MSG_NOSIGNAL) == 1 &&
	    (has_probes ? await(command, WUNTRACED) : !read(command->gate_fd, &failure, 1)))
		return true;
	command__wait(command);
	return false;
}

/* Without reaping it, since its end is yet to be traced. */
static bool has_stopped(const struct command *command)
{
	for (int looks = 0; looks < LOADING_LOOKS; looks++, g_usleep(LOOK_US)) {
		siginfo_t info = {0};

		waitid(P_PID, command->pid, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT);
		if (info.si_pid)
			return info.si_code == CLD_STOPPED;
	}
	return false;
}

static void probe_libraries(const struct command *command, struct job *job)
{
	bool will_stop;

	do {
		will_stop = job__awaits_libraries(job, true);
		kill(command->pid, SIGCONT);
	} while (will_stop && has_stopped(command));
	/* Samples begin here, so the command must be running by now. */
	job__awaits_libraries(job, false);
	/* In case it has stopped since the last look. */
	kill(command->pid, SIGCONT);
}

void command__release(struct command *command, struct job *job, bool has_probes)
{
	if (has_probes)
		probe_libraries(command, job);
	else
		job__awaits_libraries(job, false);
	close_fd(&command->gate_fd);
	command->gate_fd = -1;
}

void command__abandon(struct command *command)
{
	if (!command->pid || command->gate_fd < 0 || command->has_ended)
		return;
	kill(command->pid, SIGKILL);
	command__wait(command);
	command->status = 0;
}

void command__wait(struct command *command)
{
	await(command, 0);
}

#include "cli/command.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "cli/invoker.h"
#include "cli/status.h"

/*
 * A program whose loader never reports is let go after some 2 s. They are counted in looks, since
 * the clock also runs while the whole machine is held up.
 */
#define LOADING_LOOKS 10000
#define LOOK_US       200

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
		_exit(STATUS_CANNOT_TRACE);
	}
	execvp(argv[0], argv);
	error__set(&error, errno, "Give its full path: sudo has a PATH of its own.",
	           "cannot run %s: %s", argv[0], g_strerror(errno));
	go = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
	error__print(&error);
	_exit(go);
}

int command__fork(struct command *command, char **argv, struct error *error)
{
	int gate[2];
	pid_t pid = pipe2(gate, O_CLOEXEC) ? -1 : fork();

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

bool command__exec(struct command *command)
{
	if (write(command->gate_fd, "", 1) == 1 && await(command, WUNTRACED))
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

void command__release(struct command *command, struct job *job)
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

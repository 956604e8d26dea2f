#include "cli/painter.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"

#define LOOK_US 1000

static void run(const char *name, int fd, painter_fn *paint, const void *context)
{
	int kept[] = {dup(STDIN_FILENO), dup(STDOUT_FILENO), dup(STDERR_FILENO), fd};

	child__begin(name, kept, G_N_ELEMENTS(kept));
	for (int i = 0; i <= STDERR_FILENO; i++)
		dup2(kept[i], i);
	/* Ctrl-C reaches both processes, and this one has to outlive the other. */
	signal(SIGINT, SIG_IGN);
	paint(fd, context);
	_exit(0);
}

struct painter painter__start(const char *name, painter_fn *paint, const void *context)
{
	int fds[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
		return (struct painter){0, -1};
	pid = fork();
	if (!pid) {
		close(fds[0]);
		run(name, fds[1], paint, context);
	}
	close(fds[1]);
	if (pid > 0)
		return (struct painter){pid, fds[0]};
	close_fd(fds);
	return (struct painter){0, -1};
}

bool painter__stop(struct painter *painter, double most_s)
{
	double deadline_s = now_s() + most_s;
	int status = 0;

	if (!painter->pid)
		return true;
	/* Unlike closing it, this works while a later child has the socket too. */
	shutdown(painter->fd, SHUT_RDWR);
	while (!waitpid(painter->pid, &status, WNOHANG)) {
		if (now_s() > deadline_s)
			kill(painter->pid, SIGKILL);
		g_usleep(LOOK_US);
	}
	close(painter->fd);
	*painter = (struct painter){0, -1};
	return !status;
}

bool painter__has_terminal(int fd)
{
	return tcgetpgrp(fd) == getpgrp() && g_getenv("TERM") &&
	       g_strcmp0(g_getenv("TERM"), "dumb");
}

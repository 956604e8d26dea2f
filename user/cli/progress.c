#include "cli/progress.h"

#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define QUIET_MS 1000
#define FRAME_MS 200
#define END_S    0.2
#define ERASE    "\033[K"

static void paint(int fd, const void *what)
{
	double started_s = now_s();
	int frames = 0;

	while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
	            frames ? FRAME_MS : QUIET_MS) <= 0) {
		g_autofree char *line = g_strdup_printf("%c %s, %.0f s", "|/-\\"[frames % 4],
		                                        (const char *)what, now_s() - started_s);
		struct winsize size = {0};

		if (!painter__has_terminal(STDERR_FILENO))
			continue;
		/* A line that wraps could not be erased. */
		ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
		dprintf(STDERR_FILENO, "%.*s" ERASE "\r", (size.ws_col ?: 80) - 1, line);
		frames++;
	}
	if (frames && painter__has_terminal(STDERR_FILENO))
		dprintf(STDERR_FILENO, ERASE);
}

struct painter progress__begin(const char *what)
{
	if (!painter__has_terminal(STDERR_FILENO) || g_getenv("MEMTRACE_DEBUG"))
		return (struct painter){0, -1};
	return painter__start("memtrace-wait", paint, what);
}

void progress__end(struct painter *progress)
{
	painter__stop(progress, END_S);
}

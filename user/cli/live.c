#include "cli/live.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <termios.h>

#include "cli/live_screen.h"
#include "report/live_view.h"

#define CLOSE_S         1.0
#define MOST_TOLD_BYTES (64 << 10)

struct live {
	struct painter painter;
	struct outbox *views;
	struct termios modes; /* as they were found */
	GString *told;
	char *message; /* the first line of the latest, or NULL */
};

struct live *live__new(void)
{
	struct live live = {.painter = painter__start("memtrace-screen", live_screen__run, NULL)};

	if (!live.painter.pid)
		return NULL;
	tcgetattr(STDOUT_FILENO, &live.modes);
	/* With no backlog, a view is dropped while the one before still waits. */
	live.views = outbox__new(live.painter.fd, 0);
	live.told = g_string_new(NULL);
	return g_memdup2(&live, sizeof(live));
}

void live__show(struct live *live, const struct report *report, const struct output_opts *opts)
{
	g_autofree char *text = NULL;
	json_t *view;

	if (!outbox__state(live->views).is_empty)
		return;
	view = live_view__of(report, opts);
	json_object_set_new(view, "message", json_string(live->message));
	text = json_dumps(view, JSON_COMPACT | JSON_REAL_PRECISION(12));
	json_decref(view);
	outbox__send(live->views, g_strconcat(text ?: "", "\n", NULL), false);
}

void live__tell(struct live *live, char *text)
{
	g_free(live->message);
	live->message = g_strndup(text, strcspn(text, "\n"));
	if (live->told->len < MOST_TOLD_BYTES)
		g_string_append(live->told, text);
	g_free(text);
}

bool live__has_ended(const struct live *live)
{
	return poll(&(struct pollfd){.fd = live->painter.fd, .events = POLLIN}, 1, 0) > 0;
}

void live__close(struct live *live, struct outbox *terminal, struct outbox *messages)
{
	/* The writer must be done with the socket before its number can be reused. */
	shutdown(live->painter.fd, SHUT_RDWR);
	outbox__drain(live->views, CLOSE_S, -1);
	outbox__free(live->views);
	if (!painter__stop(&live->painter, CLOSE_S)) {
		tcsetattr(STDOUT_FILENO, TCSANOW, &live->modes);
		outbox__send(terminal, live_screen__reset_text(), true);
	}
	outbox__send(messages, g_string_free(live->told, false), true);
	g_free(live->message);
	g_free(live);
}

#include "base/outbox.h"

#include <poll.h>
#include <string.h>

#define DRAIN_POLL_MS 2

struct outbox {
	int fd;
	size_t backlog_bytes;
	GThread *thread;
	bool is_line_cut; /* by a write that failed halfway */

	GMutex lock;
	GCond has_changed;
	GQueue texts; /* the first is being written */
	size_t waiting_bytes;
	struct outbox_state state;
	bool is_closed;
};

static void clear_outbox(void *pointer)
{
	struct outbox *outbox = pointer;

	g_queue_clear_full(&outbox->texts, g_free);
	g_cond_clear(&outbox->has_changed);
	g_mutex_clear(&outbox->lock);
}

/* Returns an errno. The descriptor may be shared with a program that has made it non-blocking. */
static int write_text(struct outbox *outbox, const char *text)
{
	for (size_t left = strlen(text); left;) {
		ssize_t written = write(outbox->fd, text, left);

		if (written < 0 && errno != EAGAIN && errno != EINTR)
			return errno;
		if (written <= 0) {
			poll(&(struct pollfd){.fd = outbox->fd, .events = POLLOUT}, 1, -1);
			continue;
		}
		text += written;
		left -= written;
		outbox->is_line_cut = text[-1] != '\n';
	}
	return 0;
}

static void *deliver(void *pointer)
{
	struct outbox *outbox = pointer;

	g_mutex_lock(&outbox->lock);
	while (!outbox->is_closed) {
		char *text = g_queue_peek_head(&outbox->texts);
		int error;

		if (!text) {
			g_cond_wait(&outbox->has_changed, &outbox->lock);
			continue;
		}
		g_mutex_unlock(&outbox->lock);
		error = write_text(outbox, outbox->is_line_cut ? "\n" : "")
		                ?: write_text(outbox, text);
		g_mutex_lock(&outbox->lock);
		outbox->waiting_bytes -= strlen(text);
		g_free(g_queue_pop_head(&outbox->texts));
		outbox->state = (struct outbox_state){!outbox->texts.length,
		                                      outbox->state.dropped + !!error, error};
	}
	g_mutex_unlock(&outbox->lock);
	g_atomic_rc_box_release_full(outbox, clear_outbox);
	return NULL;
}

struct outbox *outbox__new(int fd, size_t backlog_bytes)
{
	struct outbox *outbox = g_atomic_rc_box_new0(struct outbox);

	outbox->fd = fd;
	outbox->backlog_bytes = backlog_bytes;
	outbox->state.is_empty = true;
	g_mutex_init(&outbox->lock);
	g_cond_init(&outbox->has_changed);
	outbox->thread = g_thread_new("output", deliver, g_atomic_rc_box_acquire(outbox));
	return outbox;
}

void outbox__free(struct outbox *outbox)
{
	bool is_idle;

	if (!outbox)
		return;
	g_mutex_lock(&outbox->lock);
	outbox->is_closed = true;
	is_idle = outbox->state.is_empty;
	g_cond_signal(&outbox->has_changed);
	g_mutex_unlock(&outbox->lock);
	/* A thread that is stuck in a write ends with the process. */
	if (is_idle)
		g_thread_join(outbox->thread);
	else
		g_thread_unref(outbox->thread);
	g_atomic_rc_box_release_full(outbox, clear_outbox);
}

bool outbox__send(struct outbox *outbox, char *text, bool is_urgent)
{
	auto_lock(&outbox->lock);

	if (!is_urgent && outbox->waiting_bytes > outbox->backlog_bytes) {
		outbox->state.dropped++;
		g_free(text);
		return false;
	}
	outbox->waiting_bytes += strlen(text);
	outbox->state.is_empty = false;
	g_queue_push_tail(&outbox->texts, text);
	g_cond_signal(&outbox->has_changed);
	return true;
}

struct outbox_state outbox__state(struct outbox *outbox)
{
	auto_lock(&outbox->lock);

	return outbox->state;
}

bool outbox__drain(struct outbox *outbox, double most_s, int stop_fd)
{
	double deadline_s = now_s() + most_s;

	while (!outbox__state(outbox).is_empty)
		if (now_s() >= deadline_s ||
		    poll(&(struct pollfd){.fd = stop_fd, .events = POLLIN}, 1, DRAIN_POLL_MS) > 0)
			return false;
	return true;
}

/* Writes lines to a descriptor from a thread of its own, so that a slow consumer delays nobody. */
#pragma once

#include "base/base.h"

struct outbox;

/* Text is dropped while more than backlog_bytes wait. The descriptor stays the caller's. */
struct outbox *outbox__new(int fd, size_t backlog_bytes);
/* Gives up what is undelivered. */
void outbox__free(struct outbox *outbox);

/* Takes the text over. Returns false if it was dropped, which is never so with is_urgent. */
bool outbox__send(struct outbox *outbox, char *text, bool is_urgent);

struct outbox_state {
	bool is_empty;
	uint64_t dropped; /* for the backlog, or by an error */
	int error;        /* the errno of the latest text, or 0 if it was delivered */
};

struct outbox_state outbox__state(struct outbox *outbox);
/* Waits at most that long, and only until stop_fd is readable. Returns whether it is empty. */
bool outbox__drain(struct outbox *outbox, double most_s, int stop_fd);

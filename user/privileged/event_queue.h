/* The kernel's events on their way to one reader, which may be slow or stuck. */
#pragma once

#include "privileged/kernel.h"

struct event_queue {
	int fd;
	char *buffer; /* no forked process inherits it, since it holds the job's bytes */
	size_t first, end;
	size_t touched_bytes;
};

/* Takes the socket over. Returns false with errno set. */
bool event_queue__init(struct event_queue *queue, int fd);
/* It may be cleared again. */
void event_queue__clear(struct event_queue *queue);

/* Returns false if there is no room. */
bool event_queue__add(struct event_queue *queue, const struct event *event);
/* Sends what the socket takes without waiting. */
void event_queue__send(struct event_queue *queue);

static inline size_t event_queue__waiting_bytes(const struct event_queue *queue)
{
	return queue->end - queue->first;
}

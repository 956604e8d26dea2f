#include "privileged/event_queue.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/channel.h"

#define QUEUE_BYTES (16 << 20)
/* An empty queue gives back what it has used beyond this. */
#define KEPT_BYTES (64 << 10)

bool event_queue__init(struct event_queue *queue, int fd)
{
	void *buffer = mmap(NULL, QUEUE_BYTES, PROT_READ | PROT_WRITE,
	                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	*queue = (struct event_queue){.fd = fd, .buffer = buffer == MAP_FAILED ? NULL : buffer};
	if (!queue->buffer)
		return false;
	madvise(buffer, QUEUE_BYTES, MADV_NOHUGEPAGE);
	return !madvise(buffer, QUEUE_BYTES, MADV_DONTFORK);
}

void event_queue__clear(struct event_queue *queue)
{
	if (queue->buffer)
		munmap(queue->buffer, QUEUE_BYTES);
	close_fd(&queue->fd);
	*queue = (struct event_queue){.fd = -1};
}

bool event_queue__add(struct event_queue *queue, const struct event *event)
{
	struct message_header header = {event->kind, event->bytes};
	size_t waiting_bytes = event_queue__waiting_bytes(queue);

	/* Any event wakes the reader. */
	if (event->kind == EVENT_WAKE_UP && waiting_bytes)
		return true;
	if (queue->first > waiting_bytes) {
		memmove(queue->buffer, queue->buffer + queue->first, waiting_bytes);
		queue->first = 0;
		queue->end = waiting_bytes;
	}
	if (!queue->buffer || sizeof(header) + event->bytes > QUEUE_BYTES - queue->end)
		return false;
	memcpy(queue->buffer + queue->end, &header, sizeof(header));
	if (event->bytes)
		memcpy(queue->buffer + queue->end + sizeof(header), event->data, event->bytes);
	queue->end += sizeof(header) + event->bytes;
	queue->touched_bytes = MAX(queue->touched_bytes, queue->end);
	return true;
}

void event_queue__send(struct event_queue *queue)
{
	ssize_t sent =
		event_queue__waiting_bytes(queue)
			? send(queue->fd, queue->buffer + queue->first,
	                       event_queue__waiting_bytes(queue), MSG_DONTWAIT | MSG_NOSIGNAL)
			: 0;

	queue->first += MAX(sent, 0);
	if (queue->first < queue->end)
		return;
	if (queue->touched_bytes > KEPT_BYTES)
		madvise(queue->buffer + KEPT_BYTES, queue->touched_bytes - KEPT_BYTES,
		        MADV_DONTNEED);
	queue->first = queue->end = queue->touched_bytes = 0;
}

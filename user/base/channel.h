/* Messages between memtrace's processes, over a Unix stream socket. They may carry descriptors. */
#pragma once

#include "base/base.h"

#define MESSAGE_FDS 4

struct message_header {
	int32_t kind; /* in a reply: the result, or a negative errno */
	uint32_t bytes;
};

struct message {
	int kind;
	const void *data; /* aligned for any type */
	size_t bytes;
	int fds[MESSAGE_FDS];
	size_t fd_count;
};

struct channel {
	int fd;
	size_t most_bytes; /* a longer message is an error */
	bool takes_fds;    /* otherwise the kernel discards them */

	struct message_header header;
	size_t received_bytes; /* of the current message, with its header */
	void *body;
	struct message message;
};

/* Closes the socket too. It may be cleared again. */
void channel__clear(struct channel *channel);

/* Returns 0 or a negative errno. It waits unless the socket is non-blocking. */
int channel__send(int fd, const struct message *message);

#define channel__send_value(fd, message_kind, value)                                               \
	channel__send(fd, &(struct message){.kind = (message_kind),                                \
	                                    .data = (value),                                       \
	                                    .bytes = sizeof(*(value))})

/*
 * Returns the next message, or NULL with errno set. EAGAIN means that it is not all here yet. The
 * message and its descriptors are valid until the next call.
 */
struct message *channel__receive(struct channel *channel, bool may_wait);
/* Sends a request and waits for its reply. Without one, the result has the kind -EPIPE. */
struct message *channel__call(struct channel *channel, const struct message *request);

/* Takes a descriptor over, or returns -1. */
int message__take_fd(struct message *message, size_t index);

/* The message's data as that type, or NULL if it is too short. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a type cannot have them */
#define message__as(message, type)                                                                 \
	((message)->bytes >= sizeof(type) ? (const type *)(message)->data : NULL)

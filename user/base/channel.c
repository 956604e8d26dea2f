#include "base/channel.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

union fd_buffer {
	struct cmsghdr header;
	char room[CMSG_SPACE(MESSAGE_FDS * sizeof(int))];
};

static void forget_message(struct channel *channel)
{
	for (size_t i = 0; i < channel->message.fd_count; i++)
		close_fd(&channel->message.fds[i]);
	g_clear_pointer(&channel->body, g_free);
	channel->message = (struct message){0};
	channel->received_bytes = 0;
}

void channel__clear(struct channel *channel)
{
	forget_message(channel);
	close_fd(&channel->fd);
	channel->fd = -1;
}

int channel__send(int fd, const struct message *message)
{
	struct message_header header = {message->kind, message->bytes};
	struct iovec parts[] = {{&header, sizeof(header)}, {(void *)message->data, message->bytes}};
	struct msghdr packet = {.msg_iov = parts, .msg_iovlen = G_N_ELEMENTS(parts)};
	size_t fd_bytes = MIN(message->fd_count, MESSAGE_FDS) * sizeof(int);
	union fd_buffer fds = {.room = {0}};

	if (fd_bytes) {
		fds.header = (struct cmsghdr){CMSG_LEN(fd_bytes), SOL_SOCKET, SCM_RIGHTS};
		memcpy(fds.room + CMSG_LEN(0), message->fds, fd_bytes);
		packet.msg_control = &fds;
		packet.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	while (parts[0].iov_len || parts[1].iov_len) {
		ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, &packet, MSG_NOSIGNAL));

		if (sent < 0)
			return -errno;
		for (size_t i = 0; i < G_N_ELEMENTS(parts) && sent; i++) {
			size_t taken = MIN((size_t)sent, parts[i].iov_len);

			parts[i] = (struct iovec){(char *)parts[i].iov_base + taken,
			                          parts[i].iov_len - taken};
			sent -= (ssize_t)taken;
		}
		packet.msg_controllen = 0;
	}
	return 0;
}

/* Reads no further than the current message, so that poll() tells whether there is another. */
static bool receive_part(struct channel *channel, void *out, size_t bytes, bool may_wait)
{
	struct msghdr packet = {.msg_iov = &(struct iovec){out, bytes}, .msg_iovlen = 1};
	struct message *message = &channel->message;
	union fd_buffer fds = {.room = {0}};
	ssize_t got;

	if (channel->takes_fds && !channel->received_bytes) {
		packet.msg_control = &fds;
		packet.msg_controllen = sizeof(fds);
	}
	/* Unlike poll(), a wait in recvmsg() is also woken whenever the peer reads a message. */
	if (may_wait && !channel->received_bytes)
		poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, -1);
	got = TEMP_FAILURE_RETRY(
		recvmsg(channel->fd, &packet, MSG_CMSG_CLOEXEC | (may_wait ? 0 : MSG_DONTWAIT)));
	if (got <= 0) {
		errno = got ? errno : EPIPE;
		return false;
	}
	if (CMSG_FIRSTHDR(&packet) && fds.header.cmsg_type == SCM_RIGHTS) {
		message->fd_count =
			MIN((fds.header.cmsg_len - CMSG_LEN(0)) / sizeof(int), MESSAGE_FDS);
		memcpy(message->fds, fds.room + CMSG_LEN(0), message->fd_count * sizeof(int));
	}
	channel->received_bytes += got;
	return true;
}

struct message *channel__receive(struct channel *channel, bool may_wait)
{
	const struct message_header *header = &channel->header;
	size_t *received = &channel->received_bytes;

	if (channel->message.data)
		forget_message(channel);
	while (*received < sizeof(*header))
		if (!receive_part(channel, (char *)header + *received, sizeof(*header) - *received,
		                  may_wait))
			return NULL;
	if (header->bytes > channel->most_bytes) {
		errno = EMSGSIZE;
		return NULL;
	}
	/* With a NUL after it, so that text in it ends. */
	channel->body = channel->body ?: g_malloc(header->bytes + 1UL);
	((char *)channel->body)[header->bytes] = 0;
	for (size_t have; (have = *received - sizeof(*header)) < header->bytes;)
		if (!receive_part(channel, (char *)channel->body + have, header->bytes - have,
		                  may_wait))
			return NULL;
	channel->message.kind = header->kind;
	channel->message.data = channel->body;
	channel->message.bytes = header->bytes;
	return &channel->message;
}

struct message *channel__call(struct channel *channel, const struct message *request)
{
	if (channel__send(channel->fd, request) || !channel__receive(channel, true)) {
		forget_message(channel);
		channel->message.kind = -EPIPE;
		channel->message.data = "";
	}
	return &channel->message;
}

int message__take_fd(struct message *message, size_t index)
{
	int fd = index < message->fd_count ? message->fds[index] : -1;

	if (fd >= 0)
		message->fds[index] = -1;
	return fd;
}

#include "probe/link.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/file.h"

/* Debian 12's headers and libbpf predate multi links, so their part of the ABI is spelled here. */
#define ATTACH_UPROBE_MULTI   48
#define ATTACH_UPROBE_SESSION 57
#define MULTI_RETURN          1

struct multi_link_attr {
	uint32_t program_fd, target_fd, attach_type, link_flags;
	uint64_t path, offsets, semaphore_offsets, cookies;
	uint32_t count, flags, pid, unused;
};

const char *const link_kind_names[LINK_KINDS] = {"perf", "multi", "session"};
static const uint32_t attach_types[LINK_KINDS] = {0, ATTACH_UPROBE_MULTI, ATTACH_UPROBE_SESSION};

static atomic_int closing;

static int open_multi(int program_fd, enum link_kind kind, pid_t pid, const char *path,
                      uint64_t offset, uint64_t cookie, bool is_return)
{
	struct multi_link_attr attr = {
		.program_fd = program_fd,
		.attach_type = attach_types[kind],
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)&offset,
		.cookies = (uintptr_t)&cookie,
		.count = 1,
		.flags = is_return ? MULTI_RETURN : 0,
		.pid = pid,
	};
	int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attr, sizeof(attr));

	return fd < 0 ? -errno : fd;
}

static int open_perf(int program_fd, pid_t pid, const char *path, uint64_t offset, uint64_t cookie,
                     bool is_return)
{
	g_autofree char *type = file__read(AT_FDCWD, "/sys/bus/event_source/devices/uprobe/type");
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.config = is_return,
		.config1 = (uintptr_t)path,
		.config2 = offset,
	};
	LIBBPF_OPTS(bpf_link_create_opts, opts, .perf_event.bpf_cookie = cookie);
	auto_close int event_fd = -1;

	if (!type)
		return -EOPNOTSUPP;
	attr.type = g_ascii_strtoull(type, NULL, 10);
	event_fd = (int)syscall(SYS_perf_event_open, &attr, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	/* The link holds the event from here on. */
	return event_fd < 0 ? -errno : bpf_link_create(program_fd, event_fd, BPF_PERF_EVENT, &opts);
}

/* Both attempts name a folder, so neither can set a probe; the errors tell what the kernel knows.
 */
static bool works(enum link_kind kind)
{
	const struct bpf_insn return_0[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
	                                    {.code = BPF_JMP | BPF_EXIT}};
	LIBBPF_OPTS(bpf_prog_load_opts, opts, .expected_attach_type = attach_types[kind]);
	auto_close int program_fd = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", return_0,
	                                          G_N_ELEMENTS(return_0), &opts);

	/* The first multi links saw only a process's main thread. Their fix also refuses pid -1. */
	return program_fd >= 0 &&
	       open_multi(program_fd, kind, getpid(), "/", 0, 0, false) == -EBADF &&
	       open_multi(program_fd, kind, -1, "/", 0, 0, false) == -EINVAL;
}

enum link_kind link__best_kind(enum link_kind newest)
{
	while (newest > LINK_PERF && !works(newest))
		newest--;
	return newest;
}

void link__prepare(struct bpf_program *program, enum link_kind kind)
{
	bpf_program__set_expected_attach_type(program, attach_types[kind]);
}

int link__open(struct link *link, enum link_kind kind, const struct bpf_program *program, pid_t pid,
               const struct site *site, uint64_t cookie, bool with_return)
{
	int program_fd = bpf_program__fd(program);
	char path[32];

	/* A pid of 0 or -1 would mean every process. */
	if (pid <= 0)
		return -EINVAL;
	g_snprintf(path, sizeof(path), "/proc/self/fd/%d", site->file_fd);
	*link = (struct link){{-1, -1}};
	/* The return probe goes first, so that no call is entered that cannot be finished. */
	for (int is_return = with_return && kind != LINK_SESSION; is_return >= 0; is_return--) {
		int fd = kind == LINK_PERF ? open_perf(program_fd, pid, path, site->file_offset,
		                                       cookie, is_return)
		                           : open_multi(program_fd, kind, pid, path,
		                                        site->file_offset, cookie, is_return);

		if (fd < 0) {
			link__close(link);
			return fd;
		}
		link->fds[is_return] = fd;
	}
	return 0;
}

static void *close_slowly(void *fd)
{
	close(GPOINTER_TO_INT(fd));
	closing--;
	return NULL;
}

void link__close(const struct link *link)
{
	for (size_t i = 0; i < G_N_ELEMENTS(link->fds); i++) {
		pthread_t thread;

		if (link->fds[i] < 0)
			continue;
		closing++;
		if (pthread_create(&thread, NULL, close_slowly, GINT_TO_POINTER(link->fds[i])))
			close_slowly(GINT_TO_POINTER(link->fds[i]));
		else
			pthread_detach(thread);
	}
}

bool link__is_any_closing(void)
{
	return closing > 0;
}

void link__wait_closed(void)
{
	while (link__is_any_closing())
		g_usleep(1000);
}

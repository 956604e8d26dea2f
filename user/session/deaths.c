#include "session/deaths.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "base/file.h"

#define MOST_REFUSED_BYTES (1ULL << 53)

/* From Linux 6.15, a pidfd keeps the status of a process that has been reaped. */
struct pidfd_report {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t status;
};

#define PIDFD_GET_REPORT _IOWR(0xff, 11, struct pidfd_report)
#define PIDFD_HAS_STATUS 8

struct death deaths__of_fate(const struct fate *fate, pid_t pid)
{
	struct death death = {
		.pid = pid,
		.end = WIFSIGNALED(fate->status) ? END_SIGNAL : END_EXIT,
		.number = WIFSIGNALED(fate->status) ? WTERMSIG(fate->status)
	                                            : WEXITSTATUS(fate->status),
		.peak_bytes = (int64_t)(fate->peak_pages * PAGE_BYTES),
	};

	if (fate->status && (double)fate->refused_ns / 1e9 > now_s() - AFTERMATH_S &&
	    !fate->is_oom_victim)
		death.refused_bytes = (int64_t)MIN(fate->refused_bytes, MOST_REFUSED_BYTES);
	if (fate->request_bytes && (double)fate->request_ns / 1e9 > now_s() - AFTERMATH_S) {
		death.request_bytes = (int64_t)fate->request_bytes;
		death.request_level_bytes = (int64_t)fate->request_level_bytes;
	}
	/* The kernel also marks a task that is exiting anyway, to let it finish. */
	if (fate->is_oom_victim && death.end == END_SIGNAL && death.number == SIGKILL) {
		death.end = fate->limit_pages ? END_CGROUP_OOM : END_MACHINE_OOM;
		death.limit_bytes = (int64_t)(fate->limit_pages * PAGE_BYTES);
	}
	return death;
}

int64_t deaths__count_oom_kills(void)
{
	g_autofree char *counters = file__read(AT_FDCWD, "/proc/vmstat");

	return file__number(counters, "oom_kill");
}

bool deaths__of_missed_end(struct fate fate, pid_t pid, int pidfd, int64_t earlier_oom_kills,
                           struct death *death)
{
	struct pidfd_report report = {.mask = PIDFD_HAS_STATUS};

	if (!fate.has_ended && !ioctl(pidfd, PIDFD_GET_REPORT, &report) &&
	    report.mask & PIDFD_HAS_STATUS)
		fate = (struct fate){.status = report.status, .has_ended = true};
	*death = deaths__of_fate(&fate, pid);
	return fate.has_ended && (death->end != END_SIGNAL || death->number != SIGKILL ||
	                          deaths__count_oom_kills() == earlier_oom_kills);
}

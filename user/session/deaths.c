#include "session/deaths.h"

#include <signal.h>
#include <sys/wait.h>

#include "inspect/oom_kills.h"
#include "probe/protocol.h"

#define MOST_REFUSED_BYTES (1ULL << 53)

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

struct death deaths__of_outside_fate(struct fate fate, pid_t pid)
{
	bool is_lost = fate.status == STATUS_LOST,
	     is_in_doubt = fate.is_oom_victim == MAYBE_OOM_VICTIM;
	struct death death;

	if (is_lost)
		fate.status = fate.is_oom_victim && !is_in_doubt ? SIGKILL : 0;
	death = deaths__of_fate(&fate, pid);
	if (is_in_doubt || (is_lost && !fate.is_oom_victim))
		death.end = END_UNKNOWN;
	death.is_inferred = !is_in_doubt && (is_lost || fate.status == SIGKILL);
	return death;
}

bool deaths__of_missed_end(struct fate fate, pid_t pid, int pidfd, int64_t earlier_oom_kills,
                           struct death *death)
{
	int status = fate.has_ended ? -1 : process__reaped_status(pidfd);

	if (status >= 0)
		fate = (struct fate){.status = status, .has_ended = true};
	*death = deaths__of_fate(&fate, pid);
	return fate.has_ended && (death->end != END_SIGNAL || death->number != SIGKILL ||
	                          oom_kills__of_machine() == earlier_oom_kills);
}

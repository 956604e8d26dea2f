/* One job's links, with a watchdog thread that removes them if they are hot and nobody renews them.
 */
#pragma once

#include "privileged/kernel.h"

struct job_links;

struct job_links_opts {
	const struct kernel *kernel;
	struct prices prices;
	bool is_exact;       /* hot probes are wanted, and go only if memtrace is stopped */
	int front_status_fd; /* /proc/PID/status of the process that the user sees */
	/* When this closes, the watchdog removes every link and calls end, which does not return.
	 */
	int lifeline_fd;
	void (*end)(void *context);
	void *context;
};

struct job_links *job_links__start(const struct job_links_opts *opts);
/* Removes every link, and waits until the kernel has. None can be opened afterwards. */
void job_links__finish(struct job_links *links);

/* Returns the link's id, or a negative errno. It may block on the target, or on its files. */
int job_links__open(struct job_links *links, const struct process *process, int slot,
                    const GArray *sites);
void job_links__close(struct job_links *links, int id);
void job_links__close_slot(struct job_links *links, int slot);
struct renewal job_links__renew(struct job_links *links);

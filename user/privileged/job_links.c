#include "privileged/job_links.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/child.h"
#include "base/file.h"
#include "base/priority.h"
#include "privileged/slots.h"

#define WATCH_PERIOD_MS 200
#define UNRENEWED_S     1.0
/* Hot links come and go. Where none has been opened for this long, it looks less often. */
#define SETTLED_S         5.0
#define SETTLED_PERIOD_MS 1000
/* Probes that take less of the job's time do no harm unattended, and their counts stay whole. */
#define HOT_SHARE 0.02
/* How long the end waits for a link that is being opened. */
#define OPENING_WAIT_US (2 * G_USEC_PER_SEC)
/* This part of the descriptors is kept for processes: a verdict matters more than stacks. */
#define RESERVED_FILES_DIVISOR 4

struct job_link {
	int id, slot;
	function_set rows;
	struct link link;
};

struct job_links {
	struct job_links_opts opts;
	int wake_fd;
	double watched_s, watched_cost_s;

	GMutex lock;
	GCond has_opened;
	GArray *open;
	int ids;
	bool is_opening, is_finished;
	bool is_dozing; /* the watchdog, so a new link has to wake it */
	double renewed_s, opened_s;
	struct renewal renewal;
};

static struct slots *slots_of(const struct job_links *links)
{
	return kernel__slots(links->opts.kernel);
}

static void close_at(struct job_links *links, size_t index)
{
	struct job_link *closing = &g_array_index(links->open, struct job_link, index);
	struct slot_owner *owner = slots__owner(slots_of(links), closing->slot);
	int slot = closing->slot;

	priority__raise();
	link__close(&closing->link);
	priority__lower();
	g_array_remove_index(links->open, index);
	owner->linked = 0;
	array_for_each (struct job_link, other, links->open)
		owner->linked |= other->slot == slot ? other->rows : 0;
}

/* The newest first, since those are the hottest. */
static void close_all(struct job_links *links)
{
	while (links->open->len)
		close_at(links, links->open->len - 1);
}

static double cost_so_far_s(const struct job_links *links)
{
	double cost_s = 0;

	array_for_each (struct job_link, link, links->open) {
		for (size_t row = 0; row < function_count; row++) {
			struct probe_usage usage;

			if (!(link->rows & FUNCTION_BIT(row)))
				continue;
			usage = slots__at(slots_of(links), link->slot)->usage[row];
			cost_s += price__of_usage(&links->opts.prices, row, false, &usage);
		}
	}
	return cost_s;
}

static bool is_front_stopped(const struct job_links *links)
{
	char status[256] = "";

	return pread(links->opts.front_status_fd, status, sizeof(status) - 1, 0) > 0 &&
	       !g_ascii_strncasecmp(file__field(status, "State") ?: "", "\tT", 2);
}

/* Returns the wait until the next look, as for poll(). */
static int watch_once(struct job_links *links)
{
	bool is_paused = is_front_stopped(links);
	auto_lock(&links->lock);
	double now = now_s(), cost_s;

	links->renewal.is_paused = is_paused;
	if (!is_paused && (links->opts.is_exact || now < links->renewed_s + UNRENEWED_S)) {
		links->watched_s = 0;
		links->is_dozing = !links->open->len ||
		                   (!links->opts.is_exact && now > links->opened_s + SETTLED_S);
		return !links->open->len  ? -1
		       : links->is_dozing ? SETTLED_PERIOD_MS
		                          : WATCH_PERIOD_MS;
	}
	cost_s = cost_so_far_s(links);
	if (links->watched_s &&
	    cost_s - links->watched_cost_s > HOT_SHARE * (now - links->watched_s)) {
		close_all(links);
		links->renewal.expiries++;
	}
	links->watched_s = now;
	links->watched_cost_s = cost_s;
	links->is_dozing = !links->open->len && !is_paused;
	return links->is_dozing ? -1 : WATCH_PERIOD_MS;
}

static void *watch(void *pointer)
{
	struct job_links *links = pointer;
	struct pollfd fds[] = {{.fd = links->opts.lifeline_fd, .events = POLLIN},
	                       {.fd = links->wake_fd, .events = POLLIN}};
	eventfd_t wakes;

	/* It must get a CPU even where the job has them all. */
	priority__raise();
	while (!fds[0].revents) {
		poll(fds, G_N_ELEMENTS(fds), watch_once(links));
		if (fds[1].revents)
			eventfd_read(links->wake_fd, &wakes);
	}
	job_links__finish(links);
	links->opts.end(links->opts.context);
	return NULL;
}

struct job_links *job_links__start(const struct job_links_opts *opts)
{
	struct job_links *links = g_new0(struct job_links, 1);

	links->opts = *opts;
	links->wake_fd = eventfd(0, EFD_CLOEXEC);
	links->open = array_of(struct job_link);
	links->renewed_s = now_s();
	g_thread_unref(g_thread_new("watchdog", watch, links));
	return links;
}

void job_links__finish(struct job_links *links)
{
	int64_t deadline_us = g_get_monotonic_time() + OPENING_WAIT_US;

	g_mutex_lock(&links->lock);
	links->is_finished = true;
	close_all(links);
	while (links->is_opening &&
	       g_cond_wait_until(&links->has_opened, &links->lock, deadline_us))
		;
	close_all(links);
	g_mutex_unlock(&links->lock);
	link__wait_closed();
}

static bool is_short_of_files(void)
{
	auto_close int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);

	return fd < 0 ||
	       child__is_short_of_files(fd, (int)sysconf(_SC_OPEN_MAX) / RESERVED_FILES_DIVISOR);
}

int job_links__open(struct job_links *links, const struct process *process, int slot,
                    const GArray *sites)
{
	struct job_link opened = {.slot = slot, .rows = sites->len ? 0 : FUNCTION_BIT(ROW_FAULT)};
	auto_lock(&links->lock);
	int err;

	if (links->is_finished || is_short_of_files())
		return links->is_finished ? -ESRCH : -EMFILE;
	array_for_each (struct site, site, sites)
		opened.rows |= FUNCTION_BIT(site->row);
	links->is_opening = true;
	g_mutex_unlock(&links->lock);
	priority__raise();
	err = kernel__link(links->opts.kernel, &opened.link, process, slot, sites);
	priority__lower();
	g_mutex_lock(&links->lock);
	links->is_opening = false;
	g_cond_signal(&links->has_opened);
	if (err)
		return err;
	opened.id = links->ids = links->ids % INT32_MAX + 1;
	g_array_append_val(links->open, opened);
	links->opened_s = now_s();
	if (links->is_dozing)
		eventfd_write(links->wake_fd, 1);
	slots__owner(slots_of(links), slot)->linked |= opened.rows;
	/* What it cost while it was linked before is no new cost. */
	links->watched_s = 0;
	return opened.id;
}

static void close_matching(struct job_links *links, int id, int slot)
{
	auto_lock(&links->lock);

	for (size_t i = links->open->len; i--;) {
		const struct job_link *link = &g_array_index(links->open, struct job_link, i);

		if (link->id == id || link->slot == slot)
			close_at(links, i);
	}
}

void job_links__close(struct job_links *links, int id)
{
	close_matching(links, id, -1);
}

void job_links__close_slot(struct job_links *links, int slot)
{
	close_matching(links, -1, slot);
}

struct renewal job_links__renew(struct job_links *links)
{
	auto_lock(&links->lock);

	links->renewed_s = now_s();
	links->renewal.shared = links->open->len ? slots__shared_functions(slots_of(links)) : 0;
	return links->renewal;
}

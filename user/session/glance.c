#include "session/glance.h"

#include <fcntl.h>

#include "analysis/constants.h"
#include "inspect/proc_counters.h"

/* A peak is remembered for one to two of these, so that a leak cannot hide below it for long. */
#define PERIOD_S        300.0
#define DEPARTURE_BYTES ((int64_t)(2 * PAGE_RESOLUTION_BYTES))

int64_t glances__read_bytes(const struct sample *sample)
{
	int64_t bytes = 0;

	array_for_each (struct process_sample, process, sample->processes) {
		g_autofree char *path = g_strdup_printf("/proc/%d/statm", process->pid);
		auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);

		bytes += proc_counters__anonymous_bytes(
			&(struct process){.proc_fd = -1, .statm_fd = fd});
	}
	return bytes;
}

static struct range join(struct range a, struct range b)
{
	if (!a.high_bytes || !b.high_bytes)
		return a.high_bytes ? a : b;
	return (struct range){MIN(a.low_bytes, b.low_bytes), MAX(a.high_bytes, b.high_bytes)};
}

bool glances__add(struct glances *glances, int64_t bytes, double now)
{
	if (now >= glances->period_end_s) {
		glances->earlier = glances->recent;
		glances->recent = (struct range){0};
		glances->period_end_s = now + PERIOD_S;
	}
	glances->recent = join(glances->recent, (struct range){bytes, bytes});
	return bytes < glances->known.low_bytes - DEPARTURE_BYTES ||
	       bytes > glances->known.high_bytes + DEPARTURE_BYTES;
}

void glances__accept(struct glances *glances)
{
	glances->known = join(glances->recent, glances->earlier);
}

#include "base/priority.h"

#include <sched.h>

static int depth;

void priority__raise(void)
{
	if (!depth++)
		sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
}

void priority__lower(void)
{
	if (!--depth)
		sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

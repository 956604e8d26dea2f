#include "base/priority.h"

#include <sched.h>

static bool (*delegate)(void *context);
static void *delegate_context;
static _Thread_local int depth;
static _Thread_local bool is_raised, was_refused;

bool priority__raise_process(pid_t pid)
{
	return sched_getscheduler(pid) == SCHED_OTHER &&
	       !sched_setscheduler(pid, SCHED_FIFO, &(struct sched_param){1});
}

void priority__raise(void)
{
	if (depth++ || was_refused || sched_getscheduler(0) != SCHED_OTHER)
		return;
	is_raised = delegate ? delegate(delegate_context) : priority__raise_process(0);
	was_refused = !is_raised;
}

void priority__lower(void)
{
	if (--depth || !is_raised)
		return;
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
	is_raised = false;
}

void priority__delegate(bool (*raise)(void *context), void *context)
{
	delegate = raise;
	delegate_context = context;
}

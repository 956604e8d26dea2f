/* Finds out how a job's processes end where there are no probes to see it. */
#pragma once

#include "probe/protocol.h"

struct exit_watch;

/* The main process's cgroup is taken to be the job's. */
struct exit_watch *exit_watch__new(pid_t pid);
/* The process must stay open until it is removed. */
void exit_watch__add(struct exit_watch *watch, const struct process *process);
void exit_watch__remove(struct exit_watch *watch, const struct process *process);

/* The more often this is called, the more statuses are caught before a parent takes them. */
void exit_watch__update(struct exit_watch *watch);
/* Its status may be STATUS_LOST, and is_oom_victim may be MAYBE_OOM_VICTIM. */
struct fate exit_watch__fate(const struct exit_watch *watch, const struct process *process);

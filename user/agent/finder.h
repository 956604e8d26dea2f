/* Looks through the host's processes, or one cgroup's, for those that the rules match. */
#pragma once

#include "agent/rules.h"
#include "privileged/supervisor_client.h"

struct finder;

/* Is told the id of a job that has a process which is not in its samples yet. */
typedef void (*newcomer_fn)(void *context, uint32_t job);

/* lookup opens the processes for it. */
struct finder *finder__new(struct supervisor_client *supervisor, struct prober_client *lookup,
                           newcomer_fn on_newcomer, void *context);
void finder__free(struct finder *finder);

/* Lists the processes that are due for a look. watched is the set of pids in the jobs' samples. */
void finder__scan(struct finder *finder, const struct config *config, GHashTable *watched);
/* Whether some that were listed have not been looked at yet. */
bool finder__has_more(const struct finder *finder);
/*
 * Looks at them for a few milliseconds at most. Returns the eldest ancestor of one that matches
 * and is in no job, or NULL. The caller frees it.
 */
struct process *finder__next(struct finder *finder, const struct config *config);
/* Makes every process due, since the rules have changed. */
void finder__forget(struct finder *finder);

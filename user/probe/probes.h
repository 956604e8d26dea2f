/* One process's probes: which of them are attached, what they record, and what they have cost. */
#pragma once

#include "probe/price.h"

struct probes;

/* Returns NULL if every slot is taken. */
struct probes *probes__new(struct kernel *kernel, const struct prices *prices,
                           const struct process *process);
/* Detaches, and removes the process's entries from the kernel's tables. */
void probes__free(struct probes *probes);

/* Looks for functions in libraries that have appeared, and checks that probing is still safe. */
void probes__refresh(struct probes *probes, struct sites *sites, const struct maps *maps);
function_set probes__available(const struct probes *probes);
/* Why probes are missing, or NULL. */
const char *probes__blind_spot(const struct probes *probes);
int probes__slot(const struct probes *probes);
volatile struct probe_process *probes__shared(const struct probes *probes);

/*
 * Makes exactly these functions probed, recording the accounts that are true in wanted, and
 * starts a new epoch. If one cannot be attached, none is, and probes__blind_spot() says why.
 */
void probes__set(struct probes *probes, function_set set, const bool wanted[ACCOUNTS]);

void probes__count_drop(const struct probes *probes, enum drop what);

/* Sets costs_s to what each function has cost since the last call. */
void probes__take_costs(struct probes *probes, double costs_s[MAX_FUNCTIONS]);

GArray *probes__read(const struct probes *probes, enum table table);
/* Removes a family's blocks and totals. Its probes must no longer be recording. */
void probes__purge(struct probes *probes, enum family family);
void probes__delete(const struct probes *probes, enum table table, const void *key);
/* The table that has a family's blocks. */
enum table probes__table_of(enum family family);

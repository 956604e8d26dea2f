/* One process's probes: which of them are attached, what they record, and what they have cost. */
#pragma once

#include "probe/prober_client.h"
#include "probe/sites.h"

struct probes;

/* Returns NULL if the process may have none, or every slot is taken. */
struct probes *probes__new(struct prober_client *prober, const struct process *process);
/* The links and the entries in the kernel go when the process is freed. */
void probes__free(struct probes *probes);

/* Looks for functions in libraries that have appeared, and checks that probing is still safe. */
void probes__refresh(struct probes *probes, struct sites *sites, const struct maps *maps);
/* False where memtrace reads from outside only. Nothing is available then. */
bool probes__are_possible(const struct probes *probes);
/* The functions that the process has, and those of them that can be probed. */
function_set probes__found(const struct probes *probes);
function_set probes__available(const struct probes *probes);
/* Why probes are missing, or NULL. */
const char *probes__blind_spot(const struct probes *probes);
bool probes__lack_descriptors(const struct probes *probes);

/* What the kernel had written about the process at the last renewal. */
const struct probe_process *probes__state(const struct probes *probes);
uint32_t probes__epoch(const struct probes *probes);
void probes__set_python(struct probes *probes, const struct python_offsets *offsets);
void probes__stop_at_load(struct probes *probes, bool is_on);
/* Changes the layout, as the probe on the loader would. */
void probes__note_new_code(const struct probes *probes);
/* Starts a new reading of the least that PyTorch has allocated on that GPU. */
void probes__reset_gauge(const struct probes *probes, int ordinal);

/*
 * Makes exactly these functions probed, recording the accounts that are true in wanted, and
 * starts a new epoch. If one cannot be attached, none of its family is, and probes__blind_spot()
 * says why.
 */
void probes__set(struct probes *probes, function_set set, const bool wanted[ACCOUNTS]);

void probes__count_drop(struct probes *probes, enum drop what);
uint64_t probes__dropped(const struct probes *probes, enum drop what);

/* Sets costs_s to what each function has cost since the last call. */
void probes__take_costs(struct probes *probes, double costs_s[MAX_FUNCTIONS]);

GArray *probes__read(const struct probes *probes, enum table table);
/* Removes a family's blocks and totals, and has its stacks announced anew. Its probes must no
 * longer be recording. */
void probes__purge(struct probes *probes, enum family family);
void probes__delete(const struct probes *probes, enum table table, const void *key);

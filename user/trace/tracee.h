/* One process with probes, and its part of each sample. */
#pragma once

#include "trace/gpus.h"
#include "trace/toolkit.h"

struct tracee {
	struct toolkit *toolkit;
	const struct process *process;
	struct terrain terrain;
	struct probes *probes;
	struct resolver *resolver;
	struct collector *collector;
	struct gpus gpus;
	bool has_unknown_python;
	bool is_mourned; /* its death has been taken note of */
	int rank;
	uint32_t layout; /* for which the probes were last placed */
	double layout_due_s;

	GArray *survivors;
	GArray *roll; /* set from a census's start until it is in a sample */
};

/* Returns NULL if no more processes can be probed. */
struct tracee *tracee__new(struct toolkit *toolkit, const struct process *process, bool is_exact);
void tracee__free(struct tracee *tracee);

/* Probes the libraries that have been loaded since the last call. */
void tracee__follow_loader(struct tracee *tracee);
/* wanted is by the job's accounts. Returns the families that a window needs, as bits. */
unsigned tracee__want(struct tracee *tracee, const bool wanted[ACCOUNTS]);
bool tracee__take_failure(struct tracee *tracee, struct failure *failure);

void tracee__begin_census(struct tracee *tracee);
/* Adds its stacks to a sample, with the census if one has been finished since the last. */
void tracee__describe(struct tracee *tracee, GHashTable *own_bytes, struct process_sample *out,
                      struct sample *sample);

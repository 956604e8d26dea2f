/* One traced process, and its part of each sample. */
#pragma once

#include "record/sample.h"
#include "target/census.h"
#include "trace/collector.h"

/* What all tracees share. */
struct toolkit {
	struct kernel *kernel;
	struct catalog *catalog;
	struct prices prices;
};

struct tracee {
	struct toolkit *toolkit;
	struct process *process;
	struct probes *probes;
	struct resolver *resolver;
	struct collector *collector;
	bool has_unknown_python;

	GArray *survivors;
	struct census *census;
	struct maps *maps;
	GArray *roll; /* set from a census's start until it is in a sample */
};

/* Takes the process over. Returns NULL if no more processes can be probed. */
struct tracee *tracee__new(struct toolkit *toolkit, struct process *process, bool is_exact);
void tracee__free(struct tracee *tracee);

void tracee__begin_census(struct tracee *tracee);
/* Adds the process to a sample, with the census if one has been finished since the last. */
void tracee__describe(struct tracee *tracee, struct sample *sample);

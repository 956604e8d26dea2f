/* One process with probes, and its part of each sample. */
#pragma once

#include "session/gpus.h"
#include "session/tracer.h"
#include "symbols/catalog.h"

/* Jobs do not share what they have learnt about code, so that it goes when they do. */
struct code {
	struct catalog *catalog;
	struct sites *sites;
};

struct tracee {
	struct tracer *tracer;
	const struct code *code;
	const struct process *process;
	struct address_space space;
	struct probes *probes;
	struct resolver *resolver;
	struct collector *collector;
	struct gpus gpus;
	bool is_resting, has_unknown_python, has_gpu_driver;
	bool is_death_recorded; /* its death has been taken note of */
	int rank;
	uint32_t layout; /* for which the probes were last placed */
	double layout_due_s;
	double ran_s; /* the run clock's latest reading */

	GPtrArray *memory_copies; /* for the stack that is about to come */
	GArray *survivors;
	GArray *block_checks; /* set from a census's start until it is in a sample */
};

/* It starts at rest: only its death is watched for. Returns NULL if every slot is taken. */
struct tracee *tracee__new(struct tracer *tracer, const struct code *code,
                           const struct process *process);
void tracee__free(struct tracee *tracee);

void tracee__wake(struct tracee *tracee, bool is_exact);
void tracee__rest(struct tracee *tracee);
/* At rest no probe reports the loader's work, so this is called when the code's size changes. */
void tracee__note_new_code(struct tracee *tracee);

void tracee__on_memory_copy(const struct tracee *tracee, const struct memory_copy *copy);
/* As collector__on_stack(). */
bool tracee__on_stack(const struct tracee *tracee, const struct stack_event *event);
/* Probes the libraries that have been loaded since the last call. */
void tracee__follow_loader(struct tracee *tracee);
/* wanted is by the job's accounts. Returns the families that a window needs, as bits. */
unsigned tracee__want(struct tracee *tracee, const bool wanted[ACCOUNTS]);
bool tracee__take_failure(struct tracee *tracee, struct failure *failure);

void tracee__begin_census(struct tracee *tracee);
/* Adds its stacks to a sample, with the census if one has been finished since the last. */
void tracee__describe(struct tracee *tracee, GHashTable *own_bytes, struct process_sample *out,
                      struct sample *sample);

/* Keeps a trace on disk: the recording that was asked for, or a dump when there is cause for one.
 */
#pragma once

#include "record/writer.h"

struct keeper {
	struct writer *writer;
	uint64_t written_id;
};

int keeper__open(struct keeper *keeper, const char *path, struct error *error);
void keeper__close(struct keeper *keeper);

/* A failure is printed, and ends the recording but not the trace. */
void keeper__update(struct keeper *keeper, const GPtrArray *history, const struct run *run);
/*
 * Makes sure that the history is on disk, and prints where. With goes_on, a dump that has to be
 * made for that is recorded to from then on.
 */
void keeper__dump(struct keeper *keeper, const GPtrArray *history, const struct run *run,
                  bool goes_on);

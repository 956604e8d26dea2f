/* Writes a job's samples to a recording as they come. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "record/format.h"

struct writer;

/* The file must not exist. It is private, and given to the owner unless that is -1. */
int writer__create(const char *path, uid_t owner, gid_t group, struct writer **out,
                   struct error *error);
void writer__free(struct writer *writer);
const char *writer__path(const struct writer *writer);
/* From now on it thins at that size, keeps no cache, and never waits for a reader or the disk. */
void writer__share_with_others(struct writer *writer, int64_t thinning_bytes);
/* Undoes a transaction that was cut off, which a reader without the right to write cannot. */
void writer__recover(const char *path);

/*
 * Adds the samples that are new, in one transaction. While a reader has the file it adds nothing,
 * unless the run has ended, and catches up the next time. After a failure the file stays readable.
 */
int writer__update(struct writer *writer, const GPtrArray *history, const struct run *run,
                   struct error *error);

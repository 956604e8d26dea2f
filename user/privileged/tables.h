/* Reads and empties the kernel's tables, which all jobs share. */
#pragma once

#include "privileged/kernel.h"
#include "probe/entries.h"

/* It gets the struct ..._entry of that table, and may delete it. */
typedef void (*entry_fn)(void *context, const void *entry);

void tables__visit(const struct kernel *kernel, enum table table, entry_fn visit, void *context);
void tables__delete(const struct kernel *kernel, int slot, enum table table, const void *key);
/* Removes a family's blocks and totals of one process. Its probes must no longer be recording. */
void tables__purge(const struct kernel *kernel, int slot, enum family family);
/* Removes all of a process's entries, and frees its slot. */
void tables__release_slot(const struct kernel *kernel, int slot);

/* From now on the kernel notes the children of that process. Its slot may be MAX_PROCESSES. */
void tables__enrol(const struct kernel *kernel, pid_t pid, struct member member);
/* The member may be an earlier process with that pid. Its job is 0 if there is none. */
struct member tables__member(const struct kernel *kernel, pid_t pid);
/* As struct member_entry. */
GArray *tables__members_of(const struct kernel *kernel, uint32_t job);
void tables__remove_member(const struct kernel *kernel, pid_t pid);

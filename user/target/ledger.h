/* The kernel's own count of the job's memory, which owes nothing to the probes. */
#pragma once

#include "target/process.h"

/* Anonymous, shared-memory and swapped bytes. Shared pages count in full. It costs the target
 * nothing. */
int64_t ledger__resident_bytes(const struct process *process);

/* The same with shared pages divided among their users. It walks page tables under the target's
 * lock. */
int64_t ledger__proportional_bytes(const struct process *process);

/* Resident anonymous bytes, cheap enough to read a hundred times a second. */
int64_t ledger__anonymous_bytes(const struct process *process);

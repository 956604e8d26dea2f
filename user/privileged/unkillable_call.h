/*
 * Runs a change to the target's breakpoints where a SIGKILL for memtrace cannot interrupt it.
 *
 * The kernel gives up writing to another process as soon as the writer has a fatal signal pending.
 * A link that was being closed at that moment would leave its breakpoint behind for good.
 */
#pragma once

/* Calls work in a process of its own that shares our memory and descriptors, and waits for it. */
void unkillable_call__run(void (*work)(void *context), void *context);

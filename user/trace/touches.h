/* Tells what the page faults of a window mean: a copy, a buffer that fills, Python's objects. */
#pragma once

#include "probe/kernel.h"
#include "trace/survivors.h"

struct touches;

struct touches *touches__new(const struct terrain *terrain);
void touches__free(struct touches *touches);

/*
 * A page of small objects may be opened by one that is freed a moment later, and then be filled
 * by another line's. Looking at the pools every few milliseconds of a window shows that.
 */
void touches__watch_pools(struct touches *touches, const GArray *entries);
/* Sets the survivor's account, address and sizes. Returns false if the fault was no growth. */
bool touches__classify(const struct touches *touches, const struct touch_entry *entry,
                       struct survivor *survivor);
void touches__forget(struct touches *touches);

/* Tells what the page faults of a window mean: a copy, a buffer that fills, Python's objects. */
#pragma once

#include "probe/kernel.h"
#include "session/survivors.h"
#include "symbols/resolver.h"

struct touches;

struct touches *touches__new(const struct terrain *terrain);
void touches__free(struct touches *touches);

/*
 * A page of small objects may be opened by one that is freed a moment later, and then be filled
 * by another line's. Looking at the pools every few milliseconds of a window shows that.
 */
void touches__watch_pools(struct touches *touches, const GArray *entries);
/* Adds the faults that are growth of a wanted account to found, as struct survivor. */
void touches__gather(const struct touches *touches, const GArray *entries,
                     const bool wanted[ACCOUNTS], struct resolver *resolver, GArray *found);
void touches__forget(struct touches *touches);

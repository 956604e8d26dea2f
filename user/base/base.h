/* What every file needs: GLib's containers, scoped descriptors and the clock. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <math.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#define KIB 1024.0
#define MIB (1024.0 * KIB)

/* NOLINTBEGIN(bugprone-macro-parentheses): types and names cannot have them */
#define array_for_each(type, item, array)                                                          \
	for (type *item = (type *)(array)->data;                                                   \
	     item && item < (type *)(array)->data + (array)->len; item++)

#define ptr_array_for_each(type, item, array)                                                      \
	for (type **item##_at = (type **)(array)->pdata, *item;                                    \
	     item##_at && item##_at < (type **)(array)->pdata + (array)->len &&                    \
	     (item = *item##_at, true);                                                            \
	     item##_at++)

/* NOLINTEND(bugprone-macro-parentheses) */

#define array_of(type) g_array_new(false, true, sizeof(type))

/*
 * GLib's own evaluate an argument again after they have tested it. If that is the clock or the
 * target's memory, the result can be out of bounds.
 */
#undef MIN
#undef MAX
#undef CLAMP
#define MIN(a, b)                                                                                  \
	({                                                                                         \
		__typeof__((a) + (b)) min_a = (a), min_b = (b);                                    \
		min_a < min_b ? min_a : min_b;                                                     \
	})
#define MAX(a, b)                                                                                  \
	({                                                                                         \
		__typeof__((a) + (b)) max_a = (a), max_b = (b);                                    \
		max_a > max_b ? max_a : max_b;                                                     \
	})
#define CLAMP(x, low, high)                                                                        \
	({                                                                                         \
		__typeof__((x) + (low) + (high)) clamp_x = (x), clamp_low = (low),                 \
						 clamp_high = (high);                              \
		clamp_x > clamp_high ? clamp_high : clamp_x < clamp_low ? clamp_low : clamp_x;     \
	})

/* -1, 0 or 1, as qsort() wants it. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline int compare_doubles(const void *left, const void *right)
{
	return COMPARE(*(const double *)left, *(const double *)right);
}

static inline void close_fd(const int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	errno = saved;
}

#define auto_close __attribute__((cleanup(close_fd)))

/* Holds the mutex until the end of the block. */
#define auto_lock(mutex) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(mutex)

static inline double clock_s(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline double now_s(void)
{
	return clock_s(CLOCK_MONOTONIC);
}

/* As poll(), but a time that has passed means no wait, and not an endless one. It may end early. */
static inline int poll_for(struct pollfd *fds, size_t count, double wait_s)
{
	return poll(fds, count, (int)ceil(1000 * fmin(fmax(wait_s, 0), 3600)));
}

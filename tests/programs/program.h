/* What the test programs share. They obey lines on stdin, and end when it closes. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A function that stays a frame of its own, under its own name. */
#ifdef __clang__
#define SITE __attribute__((noinline))
#else
#define SITE __attribute__((noipa))
#endif

/* Hides a value from the optimizer, which would drop an allocation that is never used. */
static inline void *used(void *block)
{
	__asm__ volatile("" : "+r"(block) : : "memory");
	return block;
}

static inline void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

static inline void await_line(void)
{
	for (int character = 0; character != '\n';)
		if ((character = getchar()) == EOF)
			exit(0);
}

static inline double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

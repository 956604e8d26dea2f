/* A job's samples in bounded memory: all the recent ones, and fewer the older they are. */
#pragma once

#include "model/sample.h"

#define HISTORY_SAMPLES 240

/* An array of struct sample by time, which owns them. */
GPtrArray *history__new(void);
/* The first sample and the peaks are always kept. Only landmarks and the latest few keep their
 * survivors. */
void history__add(GPtrArray *history, struct sample *sample);
const struct sample *history__latest(const GPtrArray *history);
/* The first sample with the resource's highest level; gpu is -1 for the host. */
const struct sample *history__peak(const GPtrArray *history, int gpu);

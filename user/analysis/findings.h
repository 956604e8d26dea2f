/* Merges one resource's shares into findings, one for each cause. */
#pragma once

#include "analysis/blame.h"

struct findings;

/* gpu is -1 for the host. */
struct findings *findings__new(int gpu);
void findings__add(struct findings *findings, const struct share *share);
/* Appends those of at least that rate to the report, and frees findings. */
void findings__finish(struct findings *findings, double least_bytes_per_s, struct report *report);

/* Merges shares into findings, one for each cause. */
#pragma once

#include "analysis/blame.h"
#include "analysis/report.h"

struct findings;

struct findings *findings__new(void);
/* A share without a holding is growth whose stack is not known. */
void findings__add(struct findings *findings, enum kind kind, int pid, const struct share *share);
/* Appends those of at least that rate to the report, largest first, and frees findings. */
void findings__finish(struct findings *findings, double least_bytes_per_s, struct report *report);

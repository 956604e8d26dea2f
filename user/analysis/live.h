/* Decides whether one process's live allocations on the host grow, and blames them. */
#pragma once

#include "analysis/inquiry.h"

void live__study(const struct inquiry *inquiry, bool host_grows, struct study *study);

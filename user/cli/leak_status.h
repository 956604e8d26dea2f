/* Turns the leak test into an exit status, and says why where that is not 0. */
#pragma once

#include "analysis/report.h"

/* A negative rate means that growth is no failure. */
int leak_status__of(const struct report *report, double most_bytes_per_s);

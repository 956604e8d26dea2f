/* Tells cheaply whether the memory of a job at rest has left its usual range. */
#pragma once

#include "model/sample.h"

struct range {
	int64_t low_bytes, high_bytes; /* both 0 while it is empty */
};

struct glances {
	struct range recent, earlier; /* of this period's glances, and of the one before */
	struct range known;           /* both, as they were at the last sample */
	double period_end_s;
};

/* The anonymous memory that the sample's processes have now. It asks no other process. */
int64_t glances__read_bytes(const struct sample *sample);
/* Returns whether that lies well outside what was known at the last sample. */
bool glances__add(struct glances *glances, int64_t bytes, double now);
/* A sample has been taken, so all that they have seen is known. */
void glances__accept(struct glances *glances);

/* Reads what each stack holds, for the families whose probes stay on. */
#pragma once

#include "session/collector.h"

struct tracked_source {
	const struct terrain *terrain;
	const struct probes *probes;
	struct resolver *resolver;
	const struct collector *collector;
	GHashTable *own_bytes; /* of each process of the job, by pid */
};

/* Appends struct holding. */
void tracked__to_holdings(const struct tracked_source *source, GArray *holdings);

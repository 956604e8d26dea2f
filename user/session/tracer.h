/* What all the jobs that one memtrace traces share. */
#pragma once

#include "inspect/gpu/nvml.h"
#include "probe/price.h"
#include "session/cpu_limits.h"

struct tracer {
	struct kernel *kernel;
	struct prices prices;
	struct nvml nvml;
	double nvml_read_s;
	struct host_load load;
	double idle_s, idle_read_s;
};

/* Loads the programs and prices them. The toolkit must be closed even if this fails. */
int tracer__open(struct tracer *tracer, const struct kernel_opts *opts, struct error *error);
void tracer__close(struct tracer *tracer);
/* Finds out whether the machine has a CPU to spare. */
void tracer__measure_load(struct tracer *tracer);

/* What all the jobs that one memtrace traces share. */
#pragma once

#include "inspect/gpu/nvml.h"
#include "probe/price.h"
#include "session/cpu_limits.h"

struct toolkit {
	struct kernel *kernel;
	struct prices prices;
	struct nvml nvml;
	double nvml_read_s;
	struct company company;
	double idle_s, idle_read_s;
};

/* Loads the programs and prices them. The toolkit must be closed even if this fails. */
int toolkit__open(struct toolkit *toolkit, const struct kernel_opts *opts, struct error *error);
void toolkit__close(struct toolkit *toolkit);
/* Finds out whether the machine has a CPU to spare. */
void toolkit__measure_load(struct toolkit *toolkit);

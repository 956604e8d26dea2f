/* What all traced processes share. */
#pragma once

#include "probe/price.h"
#include "stack/catalog.h"
#include "target/nvml.h"

struct toolkit {
	struct kernel *kernel;
	struct catalog *catalog;
	struct sites *sites;
	struct prices prices;
	struct nvml nvml;
};

/* Loads the programs and prices them. The toolkit must be closed even if this fails. */
int toolkit__open(struct toolkit *toolkit, const struct kernel_opts *opts, struct error *error);
void toolkit__close(struct toolkit *toolkit);

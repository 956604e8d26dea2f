/* Finds where each function of the table is in one process. */
#pragma once

#include "probe/functions.h"
#include "target/module.h"

struct site {
	int file_fd;
	uint64_t file_offset;
	uint64_t address; /* in the process */
	bool is_emulated;
};

struct sites {
	function_set found; /* without aliases of an earlier row */
	struct site of[MAX_FUNCTIONS];
};

/* Adds the functions that were not found before. */
void sites__find(struct sites *sites, struct modules *modules, const struct process *process,
                 const struct maps *maps);
/* Places a probe in the function at that address of a module. */
bool sites__place(const struct module *module, const struct region *region,
                  const struct symbol *symbol, struct site *site);

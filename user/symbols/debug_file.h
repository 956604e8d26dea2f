/* Finds the separate file with a module's debug information, below the target's own root. */
#pragma once

#include <libelf.h>

#include "inspect/process.h"

/* By build id, or by .gnu_debuglink. Returns NULL unless the file is proven to be the module's. */
Elf *debug_file__open(const struct process *process, const char *module_path, Elf *module);

/* Finds where each function of the table is in a process. */
#pragma once

#include "probe/functions.h"
#include "symbols/module.h"

#define MAX_SITES 1024

struct site {
	size_t row;
	int file_fd;
	uint64_t file_offset;
	uint64_t address; /* in the process */
	bool is_emulated;
	bool is_at_ret;
};

/* Remembers what each file has, for all processes. */
struct sites;

struct sites *sites__new(struct modules *modules);
void sites__free(struct sites *sites);

/* Returns struct site, file by file in the order of the table, without aliases. */
GArray *sites__find(struct sites *sites, const struct process *process, const struct maps *maps);
bool sites__has_gpu_driver(const struct maps *maps);

/* Places a probe in a function. The site's address is the file's own. */
bool sites__place(const struct module *module, const struct symbol *symbol, struct site *site);

#define HIDDEN_FILES_REMEDY                                                                        \
	"A FUSE mount, as rootless Apptainer makes, refuses even root. Start the container with "  \
	"--unsquash, or load the fuse module with allow_sys_admin_access=1."

/* Whether its C library is mapped from a file that cannot be opened. */
bool sites__are_files_hidden(struct sites *sites, const struct process *process,
                             const struct maps *maps);

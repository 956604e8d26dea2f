/* Watches every job that the rules match, with one set of BPF programs, until it is told to stop.
 */
#pragma once

#include "agent/config.h"
#include "probe/link_kind.h"

struct agent_opts {
	/* Returns the settings as they are now, or NULL. It is called again on SIGHUP. */
	struct config *(*load_config)(void *context, struct error *error);
	void *context;
	enum link_kind newest_link;
};

/* Takes the settings over. */
int agent__run(struct config *config, const struct agent_opts *opts, struct error *error);

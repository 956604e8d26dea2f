/* Decides, by the agent's settings, whether a process is a job to watch. */
#pragma once

#include "agent/config.h"
#include "agent/identity.h"
#include "inspect/maps.h"

/* By only_* and ignore_*. */
bool rules__allow(const struct config *config, const struct identity *identity);
bool rules__match_command(const struct config *config, const struct identity *identity);
bool rules__match_libraries(const struct config *config, const struct maps *maps);

/* The agent's log: one JSON object a line, on stdout. docs/fleet.md lists the events. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Takes the fields over. They may be NULL. */
void events__log(const char *event, json_t *fields);
void events__log_error(const char *event, const struct error *error);

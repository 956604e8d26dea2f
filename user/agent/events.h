/* The agent's log: one JSON object a line, on stdout. docs/fleet.md lists the events. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* Logging never waits. Events that the consumer has no room for are dropped, and counted. */
void events__start(void);
/* Waits a moment for the last ones. */
void events__stop(void);
uint64_t events__dropped(void);

/* Takes the fields over. They may be NULL. */
void events__log(const char *event, json_t *fields);
void events__log_error(const char *event, const struct error *error);

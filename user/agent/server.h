/* Serves /metrics and /healthz from a thread of its own, which shares only a finished page. */
#pragma once

#include "base/base.h"
#include "base/error.h"

struct server;

int server__start(const char *address, struct server **out, struct error *error);
void server__stop(struct server *server);
int server__port(const struct server *server);
/* Takes the page over. */
void server__publish(struct server *server, GBytes *page);

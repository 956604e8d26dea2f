/* The front's side of --live: hands reports to the screen, and never waits for it. */
#pragma once

#include "base/outbox.h"
#include "report/output.h"

struct live;

/* It forks and then starts a thread. Returns NULL if it cannot. */
struct live *live__new(void);
void live__show(struct live *live, const struct report *report, const struct output_opts *opts);
/* Takes the text over. It is shown on the screen, and kept for afterwards. */
void live__tell(struct live *live, char *text);
/* Whether the screen has ended, as when its terminal has gone. */
bool live__has_ended(const struct live *live);

/* Gives the terminal back and frees it. What is left to write there goes to the outboxes. */
void live__close(struct live *live, struct outbox *terminal, struct outbox *messages);

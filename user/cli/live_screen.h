/* The screen of --live: its layout and its keys. It runs as a painter. */
#pragma once

#include "base/error.h"
#include "cli/painter.h"

/* Fails unless stdin and stdout are a terminal that it can draw on. */
int live_screen__check(struct error *error);

/* Each line on its socket is a live_view__of(). It takes the terminal over when the first comes. */
painter_fn live_screen__run;
/* What puts the terminal back if the painter could not. Valid after live_screen__check(). */
char *live_screen__reset_text(void);

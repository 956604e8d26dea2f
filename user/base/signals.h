/* The signals that memtrace takes as events. */
#pragma once

#include <signal.h>

/* Returns a signalfd. It must come before any thread starts, so that they can only arrive there. */
int signals__open(void);

/* One line on stderr that shows a long wait going on. Off a terminal there is none. */
#pragma once

#include "cli/painter.h"

/* It shows only once the wait has lasted a second. It forks, so no other thread may exist. */
struct painter progress__begin(const char *what);
/* Erases it. This may be called again. */
void progress__end(struct painter *progress);

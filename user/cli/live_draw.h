/* What the parts of the --live screen draw with. */
#pragma once

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <jansson.h>

/* The numbers of the colour pairs. */
enum ink {
	INK_RED = 1,
	INK_GREEN,
	INK_YELLOW,
	INK_BLUE,
	INK_MAGENTA,
	INK_CYAN,
};

/* Draws up to the end of the line or the screen's edge, where it marks the cut. Returns the next
 * column. */
int live_draw__text(int row, int column, attr_t style, const char *text);

/* A resource of live_view__of() over time, in that many rows with its axis and its key. */
void live_draw__chart(int top, int rows, const json_t *resource);

/* Reads CPython's tables from bytecode position to line, in their three formats. */
#pragma once

#include "base/base.h"

enum line_format {
	LINES_3_8,
	LINES_3_10,
	LINES_3_11,
};

/* position is what the frame holds: f_lasti up to 3.10, then bytes into the code. 0 means no line.
 */
int line_table__line(enum line_format format, const uint8_t *table, size_t bytes, int first_line,
                     int position);

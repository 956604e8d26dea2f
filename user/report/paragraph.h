/* Prose in the text report. */
#pragma once

#include <stdio.h>

/* Makes the text printable, and wraps it at spaces. */
void paragraph__print(FILE *out, int indent, const char *raw);

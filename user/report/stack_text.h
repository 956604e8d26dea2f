/* A stack in three lines: the user's line, the library that it called, and the way to the
 * allocator. */
#pragma once

#include <stdio.h>

#include "model/stack.h"

#define STYLE(has_colour, code) ((has_colour) ? "\033[" code "m" : "")

void stack_text__print(FILE *out, const struct stack *stack, bool has_colour);
/* The innermost native frames, and the Python ones, a line each. */
void stack_text__print_all(FILE *out, const struct stack *stack);

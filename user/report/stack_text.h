/* A stack for people: the user's line, the library that it called, and the way to the allocator. */
#pragma once

#include "report/output.h"

#define STYLE(has_colour, code) ((has_colour) ? "\033[" code "m" : "")

/* In a few lines. The stack may be NULL. */
void stack_text__print(FILE *out, const struct stack *stack, bool has_colour);
/* The same, and then the user's functions that led there. */
void stack_text__print_all(FILE *out, const struct stack *stack);
/* The user's line, and then every frame. */
void stack_text__print_frames(FILE *out, const struct stack *stack, bool has_colour);
/* In a few lines, or with every frame under --stack. */
void stack_text__show(FILE *out, const struct stack *stack, const struct output_opts *opts);

/* "train.py:13 in forward", printable. The caller frees it. */
char *stack_text__place(const struct frame *frame);

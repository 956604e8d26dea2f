/* The user's training jobs, for a usage message that lacks a pid. It only reads /proc. */
#pragma once

#include <stdio.h>

/* Largest first. It prints nothing if there are none. Under sudo they are the caller's. */
void own_jobs__print(FILE *out);

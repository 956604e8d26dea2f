/* What filled the memory that ran out: by use, and by name. */
#pragma once

#include "report/output.h"

/* Returns whether there was anything to print. */
bool last_account_text__print(FILE *out, const struct report *report,
                              const struct output_opts *opts);
/* A portion's name as people read it. */
const char *last_account_text__label(const struct portion *portion);

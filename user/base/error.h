/* A failure on its way to the command, which alone prints. */
#pragma once

struct error {
	char what[512];
	const char *remedy;
};

/* Returns -code, so that `return error__set(...)` reports and fails at once. */
int error__set(struct error *error, int code, const char *remedy, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
/* As it is printed. The caller frees it. */
char *error__text(const struct error *error);
void error__print(const struct error *error);

#define REMEDY_LIMITS "Check the limits on processes and open files."

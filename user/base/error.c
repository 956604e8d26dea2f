#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/base.h"
#include "base/text.h"

int error__set(struct error *error, int code, const char *remedy, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	g_vsnprintf(error->what, sizeof(error->what), format, args);
	va_end(args);
	error->remedy = remedy;
	return -code;
}

char *error__text(const struct error *error)
{
	g_autofree char *what = text__printable(error->what);

	return g_strdup_printf("memtrace: %s\n  %s\n", what, error->remedy);
}

void error__print(const struct error *error)
{
	g_autofree char *text = error__text(error);

	fputs(text, stderr);
}

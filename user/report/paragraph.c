#include "report/paragraph.h"

#include <string.h>

#include "base/base.h"
#include "base/text.h"

#define WIDTH 100

void paragraph__print(FILE *out, int indent, const char *raw)
{
	g_autofree char *printable = text__printable(raw);
	const char *at = printable;

	while (*at) {
		size_t length = strcspn(at, " ");

		while (at[length] && indent + length + 1 + strcspn(at + length + 1, " ") <= WIDTH)
			length += 1 + strcspn(at + length + 1, " ");
		fprintf(out, "%*s%.*s\n", indent, "", (int)length, at);
		at += length + (at[length] != 0);
	}
}

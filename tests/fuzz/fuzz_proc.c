/* The files of /proc, and the names in them. A NUL separates a second file from the first. */
#include "fuzz.h"

#include "agent/identity.h"
#include "base/file.h"
#include "base/text.h"
#include "inspect/cgroup.h"
#include "inspect/maps.h"
#include "probe/uretprobe_quirks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	g_autofree char *text = as_text(data, bytes), *printable = text__printable(text);
	const char *second = text + MIN(strlen(text) + 1, bytes);
	struct identity *identity = g_new0(struct identity, 1);
	struct maps *maps = maps__parse(g_strdup(text));

	array_for_each (struct region, region, maps->regions)
		g_assert_true(maps__find(maps, region->start) == region);
	maps__free(maps);
	g_assert_true(g_utf8_validate(printable, -1, NULL) && !strpbrk(printable, "\033\r\n"));
	file__number(text, "VmRSS");
	uretprobe_quirks__of_target(TRAMPOLINE_BREAKPOINT, text);
	g_free(cgroup__memory_folder(text, second));
	identity->cgroups = g_strdup(text);
	identity__place(identity, (const char *)data, bytes);
	identity__free(identity);
	return 0;
}

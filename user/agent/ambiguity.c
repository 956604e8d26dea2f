#include "agent/ambiguity.h"

#include <fnmatch.h>

#include "base/base.h"

/* The first row that matches applies. Settings are globs, and values regular expressions. */
static const struct {
	const char *settings, *value, *remedy;
} ambiguities[] = {
	/* In many programs, 0 turns a limit off. */
	{"keep_size", "^[0.]+$", "Write 0B to keep nothing, or a large size such as 1000 GiB."},
	{"keep_age", "^[0.]+$", "Write 0s to keep nothing, or a long time such as 9999 days."},
	/* Nine digits can only be bytes, and six only seconds. */
	{"*_size", "^(?![0.]+$)\\d{0,8}(\\.\\d*)?$", "Give it a unit, as in 500MB or 2 GiB."},
	{"*_age", "^(?![0.]+$)\\d{0,5}(\\.\\d*)?$", "Give it a unit, as in 90s, 12h or 14 days."},
	{"*_age", "[\\d.]\\s*M(?![a-zA-Z])", "Write min for minutes. For months, count the days."},
	{"keep_age", "^[\\d.]+\\s*m$", "Write min for minutes. For months, count the days."},
	{"keep_*", "^[1-9]\\d{0,2}\\.\\d{3}(?!\\d)",
         "A point marks decimals. Leave it out of thousands, as in 2000MB."},
	{"*overhead", "^0*\\.\\d+$", "Give it a percent sign: one part in a hundred is 1%."},
	{"state_dir|cgroup", "^~|\\$",
         "Write the full path. Neither ~ nor variables are expanded."},
	/* A whole command line has spaces too, but also a path, a file name or a flag. */
	{"*_commands", "(^|,)\\s*\\w[\\w*?-]*(\\s+\\w[\\w*?-]*)+\\s*(,|$)",
         "Put commas between patterns. For a space within one, write ?."},
	{"*_users|*_cgroups|*_libraries", "[^,\\s]\\s+[^,\\s]",
         "Put commas between patterns. For a space within one, write ?."},
	{"*_users|*_libraries", ":", "Put commas between patterns."},
	{"*_users|*_cgroups|*_libraries|*_commands", "[|{}]|(^|,)\\s*[!^]",
         "Put commas between patterns. Only * and ? have a special meaning in them."},
};

const char *ambiguity__find(const char *setting, const char *value)
{
	for (size_t i = 0; i < G_N_ELEMENTS(ambiguities); i++) {
		g_autofree char *glob = g_strdup_printf("@(%s)", ambiguities[i].settings);

		if (!fnmatch(glob, setting, FNM_EXTMATCH) &&
		    g_regex_match_simple(ambiguities[i].value, value, G_REGEX_RAW, 0))
			return ambiguities[i].remedy;
	}
	return NULL;
}

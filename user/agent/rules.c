#include "agent/rules.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

/* Either spelling may match. */
static bool matches(char **patterns, const char *text, const char *other)
{
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, text, FNM_NOESCAPE) ||
		    !fnmatch(*patterns, other, FNM_NOESCAPE))
			return true;
	return false;
}

static bool matches_cgroup(char **patterns, const char *cgroups)
{
	g_auto(GStrv) lines = g_strsplit(cgroups, "\n", -1);

	for (char **line = lines; *line; line++) {
		const char *path = strchr(*line, '/');
		g_autofree char *as_folder = g_strconcat(path ?: "", "/", NULL);

		if (path && matches(patterns, path, as_folder))
			return true;
	}
	return false;
}

bool rules__allow(const struct config *config, const struct identity *identity)
{
	return (!*config->only_users ||
	        matches(config->only_users, identity->user, identity->uid)) &&
	       (!*config->only_cgroups ||
	        matches_cgroup(config->only_cgroups, identity->cgroups)) &&
	       !matches(config->ignore_users, identity->user, identity->uid) &&
	       !matches(config->ignore_commands, identity->command, identity->command_line) &&
	       !matches_cgroup(config->ignore_cgroups, identity->cgroups);
}

bool rules__match_command(const struct config *config, const struct identity *identity)
{
	return matches(config->match_commands, identity->command, identity->command_line);
}

bool rules__match_libraries(const struct config *config, const struct maps *maps)
{
	array_for_each (struct region, region, maps->regions)
		if (matches(config->match_libraries, text__basename(region->name), region->name))
			return true;
	return false;
}

/* `memtrace jobs`: lists the entries in the agent's state folder that the user may read. */
#include <getopt.h>
#include <string.h>

#include "agent/config.h"
#include "agent/store.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/status.h"

/* A running agent writes each entry more often than this. */
#define STALE_S 600

/* clang-format off */
static const char help[] =
	"Usage: memtrace jobs [--state-dir FOLDER] [--json]\n"
	"\n"
	"Lists the current and recent jobs that the agent has watched, oldest first, with their\n"
	"verdicts and recordings. Only root sees other users' jobs.\n";
/* clang-format on */

static const char *string_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static json_int_t number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static int compare_entries(const void *left, const void *right)
{
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;

	return COMPARE(number_at(a, "found_unix_s"), number_at(b, "found_unix_s"))
	               ?: g_strcmp0(string_at(a, "recording"), string_at(b, "recording"));
}

static void print_line(GString *line)
{
	g_autofree char *printable = text__printable(line->str);

	puts(printable);
	g_string_truncate(line, 0);
}

static void print_entry(const json_t *entry)
{
	g_autoptr(GDateTime) found =
		g_date_time_new_from_unix_local(number_at(entry, "found_unix_s"));
	g_autofree char *when = found ? g_date_time_format(found, "%F %R") : g_strdup("?");
	const json_t *finding = json_object_get(entry, "finding");
	g_autoptr(GString) line = g_string_new(NULL);
	const char *state = string_at(entry, "state") ?: "?";

	g_string_printf(line, "%-16s  %-10s %7d  %-11s  %-9s %9s  %s", when, string_at(entry, "user") ?: "?", (int)number_at(entry, "pid"),
			strcmp(state, "ended") ? state : string_at(entry, "end") ?: state, string_at(entry, "verdict") ?: "?", units__bytes((double)number_at(entry, "used_bytes")).text, string_at(entry, "name") ?: "?");
	print_line(line);
	if (json_is_object(finding)) {
		g_string_printf(line, "    %s on %s, +%s/s", string_at(finding, "kind") ?: "?",
		                string_at(finding, "resource") ?: "?",
		                units__bytes((double)number_at(finding, "bytes_per_s")).text);
		if (string_at(finding, "file"))
			g_string_append_printf(line, " at %s", string_at(finding, "file"));
		if (number_at(finding, "line"))
			g_string_append_printf(line, ":%d", (int)number_at(finding, "line"));
		if (string_at(json_object_get(finding, "held_by"), "path"))
			g_string_append_printf(
				line, ", kept by %s",
				string_at(json_object_get(finding, "held_by"), "path"));
		print_line(line);
	}
	printf("    %s\n", string_at(entry, "recording"));
}

static int list(const char *folder, bool is_json, struct error *error)
{
	g_autoptr(GPtrArray) sorted = g_ptr_array_new();
	json_t *entries = store__entries(folder), *one;
	size_t index;

	if (!entries)
		return error__set(error, errno,
		                  "Start `memtrace agent`, or name its folder with --state-dir.",
		                  "cannot read %s: %s", folder, g_strerror(errno));
	json_array_foreach (entries, index, one) {
		if (!g_strcmp0(string_at(one, "state"), "running") &&
		    (double)number_at(one, "updated_unix_s") < clock_s(CLOCK_REALTIME) - STALE_S)
			json_object_set_new(one, "state", json_string("interrupted"));
		g_ptr_array_add(sorted, one);
	}
	g_ptr_array_sort(sorted, compare_entries);
	if (!is_json)
		puts(sorted->len ? "FOUND             USER           PID  STATE        VERDICT     "
		                   " MEMORY  NAME"
		                 : "No jobs have been recorded that you may see.");
	ptr_array_for_each (json_t, entry, sorted) {
		if (is_json) {
			json_dumpf(entry, stdout, JSON_COMPACT);
			putchar('\n');
		} else {
			print_entry(entry);
		}
	}
	json_decref(entries);
	return 0;
}

int jobs__run(int argc, char **argv)
{
	enum {
		STATE_DIR = 256,
		JSON
	};
	static const struct option options[] = {
		{"help", no_argument, NULL, 'h'},
		{"state-dir", required_argument, NULL, STATE_DIR},
		{"json", no_argument, NULL, JSON},
		{0},
	};
	const char *folder = NULL;
	struct config *config;
	bool is_json = false;
	struct error error;
	int option, err;

	while ((option = getopt_long(argc, argv, ":h", options, NULL)) >= STATE_DIR) {
		is_json |= option == JSON;
		folder = option == STATE_DIR ? optarg : folder;
	}
	if (option == 'h') {
		fputs(help, stdout);
		return STATUS_DONE;
	}
	if (option != -1 || optind < argc) {
		options__refuse(option, argv[optind - (option != -1)], &error);
		error__print(&error);
		return STATUS_USAGE;
	}
	config = config__new();
	err = (folder ? 0 : config__read(config, NULL, &error))
	              ?: list(folder ?: config->state_dir, is_json, &error);
	config__free(config);
	if (err)
		error__print(&error);
	return err ? STATUS_FAILED : STATUS_DONE;
}

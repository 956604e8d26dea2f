#include "agent/events.h"

#include "base/base.h"
#include "base/text.h"

void events__log(const char *event, json_t *fields)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *time = g_date_time_format_iso8601(now);
	json_t *line = json_pack("{ss ss}", "time", time, "event", event);

	json_object_update_new(line, fields);
	json_dumpf(line, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
	putchar('\n');
	fflush(stdout);
	json_decref(line);
}

void events__log_error(const char *event, const struct error *error)
{
	events__log(event, json_pack("{so ss}", "error", text__to_json(error->what), "remedy",
	                             error->remedy));
}

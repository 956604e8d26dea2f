#include "agent/events.h"

#include "base/outbox.h"
#include "base/text.h"

#define BACKLOG_BYTES (256 << 10)
#define LAST_EVENTS_S 1.0

static struct outbox *outbox;
static uint64_t told_dropped;

void events__start(void)
{
	outbox = outbox__new(STDOUT_FILENO, BACKLOG_BYTES);
}

void events__stop(void)
{
	if (outbox)
		outbox__drain(outbox, LAST_EVENTS_S, -1);
	g_clear_pointer(&outbox, outbox__free);
}

uint64_t events__dropped(void)
{
	return outbox__state(outbox).dropped;
}

void events__log(const char *event, json_t *fields)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *time = g_date_time_format_iso8601(now);
	json_t *line = json_pack("{ss ss}", "time", time, "event", event);
	uint64_t dropped = events__dropped();
	g_autofree char *text = NULL;

	json_object_update_new(line, fields);
	if (dropped > told_dropped)
		json_object_set_new(line, "dropped_events",
		                    json_integer((json_int_t)(dropped - told_dropped)));
	text = json_dumps(line, JSON_COMPACT | JSON_REAL_PRECISION(12));
	if (outbox__send(outbox, g_strconcat(text, "\n", NULL), false))
		told_dropped = dropped;
	json_decref(line);
}

void events__log_error(const char *event, const struct error *error)
{
	events__log(event, json_pack("{so ss}", "error", text__to_json(error->what), "remedy",
	                             error->remedy));
}

/* A comparison as one page, without scripts, in the style of a report's. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "report/comparison_output.h"
#include "report/comparison_table.h"
#include "report/json_fields.h"

/* The chart's size, and the room for its labels. */
#define WIDTH  1000.0
#define HEIGHT 200.0
#define LEFT   68.0
#define RIGHT  24.0
#define BOTTOM 24.0
#define TICKS  4

extern const char page_css[];

static const char head[] =
	"<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
	"<meta name=viewport content='width=device-width, initial-scale=1'>\n"
	"<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
	"style-src 'unsafe-inline'; img-src data:\">\n<link rel=icon href='data:,'>\n";

static const char css[] =
	"h1 { text-transform: capitalize; }\n"
	"table { width: 100%; border-collapse: collapse; table-layout: fixed; }\n"
	"th, td { padding: 5px 8px; text-align: left; vertical-align: top; }\n"
	"th { color: var(--quiet); font-size: 13px; font-weight: normal; }\n"
	"td { border-top: 1px solid var(--rule); }\n"
	".amount, .change { width: 15%; text-align: right; font-variant-numeric: tabular-nums; }\n"
	".fixed, .better, .gone, .smaller { color: var(--steady); }\n"
	".worse, .new, .larger { color: var(--growing); }\n"
	"polyline { fill: none; stroke: var(--run); stroke-width: 2.5; }\n"
	"circle { fill: var(--run); }\n"
	".key i { background: var(--run); }\n"
	".before { --run: var(--layer-4); } .after { --run: var(--layer-3); }\n";

static const char *const sides[] = {"before", "after"};

/* Every argument is escaped. */
static G_GNUC_PRINTF(2, 3) void print(FILE *out, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list args;

	va_start(args, format);
	text = g_markup_vprintf_escaped(format, args);
	va_end(args);
	fputs(text, out);
}

struct scale {
	double most_s, most_bytes;
};

static double x_of(const struct scale *scale, double at_s)
{
	return LEFT + (WIDTH - LEFT - RIGHT) * at_s / scale->most_s;
}

static double y_of(const struct scale *scale, double bytes)
{
	return (HEIGHT - BOTTOM) * (1 - bytes / scale->most_bytes);
}

static double field_of(const json_t *point, size_t index)
{
	return json__bounded(json_array_get(point, index));
}

static void print_axes(FILE *out, const struct scale *scale)
{
	double step_bytes = exp2(ceil(log2(scale->most_bytes / 5)));

	for (int i = 0; i * step_bytes < 0.96 * scale->most_bytes; i++) {
		double y = y_of(scale, i * step_bytes);

		print(out,
		      "<line x1='%.0f' x2='%.0f' y1='%.1f' y2='%.1f'/>"
		      "<text x='%.0f' y='%.1f' text-anchor='end'>%s</text>\n",
		      LEFT, WIDTH, y, y, LEFT - 8, y + 4, units__bytes(i * step_bytes).text);
	}
	for (int i = 0; i <= TICKS; i++)
		print(out, "<text x='%.1f' y='%.0f' text-anchor='middle'>%s</text>\n",
		      x_of(scale, scale->most_s * i / TICKS), HEIGHT - 4,
		      units__duration(scale->most_s * i / TICKS).text);
}

/* Both runs of one resource, from their attaches. */
static void print_chart(FILE *out, const json_t *pair, const struct comparison_opts *opts)
{
	const char *name = json__text(pair, "name");
	const json_t *peaks[] = {json__object(json__object(pair, "before"), "peak"),
	                         json__object(json__object(pair, "after"), "peak")};
	const json_t *runs[] = {json_object_get(opts->timelines[0], name),
	                        json_object_get(opts->timelines[1], name)};
	struct scale scale = {1, KIB};
	json_t *point;
	size_t index;

	if (!runs[0] && !runs[1])
		return;
	for (size_t run = 0; run < G_N_ELEMENTS(runs); run++)
		json_array_foreach (runs[run], index, point)
			scale = (struct scale){fmax(scale.most_s, field_of(point, 0)),
			                       fmax(scale.most_bytes, 1.1 * field_of(point, 1))};
	scale.most_bytes = fmax(scale.most_bytes, 1.1 * fmax(json__number(peaks[0], "bytes"),
	                                                     json__number(peaks[1], "bytes")));
	print(out, "<svg viewBox='0 0 %.0f %.0f' role=img aria-label='memory over time'>\n", WIDTH,
	      HEIGHT);
	print_axes(out, &scale);
	for (size_t run = 0; run < G_N_ELEMENTS(runs); run++) {
		print(out, "<polyline class=%s points='", sides[run]);
		json_array_foreach (runs[run], index, point)
			fprintf(out, "%.1f,%.1f ", x_of(&scale, field_of(point, 0)),
			        y_of(&scale, field_of(point, 1)));
		fputs("'/>\n", out);
		if (runs[run] && peaks[run])
			print(out,
			      "<circle class=%s cx='%.1f' cy='%.1f' "
			      "r='5'><title>peak</title></circle>\n",
			      sides[run], x_of(&scale, json__number(peaks[run], "at_s")),
			      y_of(&scale, json__number(peaks[run], "bytes")));
	}
	fputs("</svg>\n", out);
}

static void print_section(FILE *out, const struct comparison_section *section,
                          const struct comparison_opts *opts)
{
	print(out, "<section class=card><h2>%s</h2>\n", section->title);
	if (section->resource)
		print_chart(out, section->resource, opts);
	fputs("<table><tr><th><th class=amount>before<th class=amount>after<th class=change>\n",
	      out);
	array_for_each (struct comparison_row, row, section->rows)
		print(out,
		      "<tr><td>%s<div class=quiet>%s</div><td class=amount>%s<td class=amount>%s"
		      "<td class='change %s'><strong>%s</strong>\n",
		      row->label, row->detail ?: "", row->before, row->after, row->change,
		      row->change);
	fputs("</table>\n", out);
	if (section->left_out)
		print(out, "<p class=quiet>%d more; --top shows them</p>\n", section->left_out);
	fputs("</section>\n", out);
}

void comparison_output__html(FILE *out, const json_t *comparison,
                             const struct comparison_opts *opts)
{
	g_autoptr(GArray) sections = comparison_table__of(comparison, opts->top);
	g_autofree char *summary = text__printable(json__text(comparison, "summary"));
	const char *outcome = json__text(comparison, "outcome");

	fprintf(out, "%s<style>%s%s</style>\n", head, page_css, css);
	print(out,
	      "<title>memtrace compare: %s</title>\n<main>\n<div class=quiet>memtrace "
	      "compare</div>\n"
	      "<h1 class=%s>%s</h1>\n<p id=summary>%s</p>\n",
	      outcome, outcome, outcome, summary);
	for (size_t i = 0; i < G_N_ELEMENTS(sides); i++) {
		g_autofree char *caption = comparison_table__caption(comparison, sides[i]);

		print(out, "<div class='key %s'><i></i>%s · %s</div>\n", sides[i], sides[i],
		      caption);
	}
	array_for_each (struct comparison_section, section, sections)
		print_section(out, section, opts);
	fputs("</main>\n</html>\n", out);
}

#include "cli/live_draw.h"

#include <string.h>
#include <wchar.h>

#include "base/base.h"
#include "base/units.h"
#include "report/json_fields.h"

#define MOST_LAYERS 5
#define AXIS_WIDTH  11
/* So that a flat job's noise does not fill the chart. */
#define LEAST_SPAN_SHARE 0.05

struct layer {
	const char *name, *glyph;
	enum ink ink;
};

/* Each has its own glyph, for terminals without colour. The first is what the others leave. */
static const struct layer host_layers[] = {
	{"mappings, rest", "░", INK_CYAN}, {"shared", "▚", INK_MAGENTA},
	{"Python", "▒", INK_GREEN},        {"live heap", "█", INK_BLUE},
	{"free heap", "▓", INK_YELLOW},
};
static const struct layer gpu_layers[] = {
	{"context, rest", "░", INK_CYAN}, {"tensors", "█", INK_BLUE}, {"cache", "▓", INK_YELLOW}};

struct chart {
	const json_t *points;
	const struct layer *layers;
	size_t count;
	double least[MOST_LAYERS];
	double bottom_bytes, top_bytes, start_s, end_s;
};

int live_draw__text(int row, int column, attr_t style, const char *text)
{
	attrset(style);
	for (; text && *text && *text != '\n'; text = g_utf8_next_char(text)) {
		wchar_t character = (wchar_t)g_utf8_get_char(text);
		int width = wcwidth(character);

		if (width < 1) {
			character = '?';
			width = 1;
		}
		if (column + width > COLS) {
			mvaddnwstr(row, COLS - 1, L"…", 1);
			break;
		}
		mvaddnwstr(row, column, &character, 1);
		column += width;
	}
	attrset(A_NORMAL);
	return column;
}

static double field_of(const json_t *point, size_t index)
{
	return json__bounded(json_array_get(point, index));
}

/* The measured layers may overlap after a fork or not be resident, so they are cut to the total. */
static void split(const struct chart *chart, const json_t *point, double bytes[MOST_LAYERS])
{
	bytes[0] = fmax(field_of(point, 1), 0);
	for (size_t i = 1; i < chart->count; i++) {
		bytes[i] = fmax(fmin(field_of(point, i + 1), bytes[0]), 0);
		bytes[0] -= bytes[i];
	}
}

/* A terminal has few rows, so each layer is drawn from the least that it has been. */
static void measure(struct chart *chart)
{
	double bytes[MOST_LAYERS];
	json_t *point;
	size_t index;

	json_array_foreach (chart->points, index, point) {
		split(chart, point, bytes);
		for (size_t i = 0; i < chart->count; i++)
			chart->least[i] = index ? fmin(chart->least[i], bytes[i]) : bytes[i];
		chart->top_bytes = fmax(chart->top_bytes, field_of(point, 1));
		chart->end_s = field_of(point, 0);
	}
	chart->start_s = field_of(json_array_get(chart->points, 0), 0);
	for (size_t i = 0; i < chart->count; i++)
		chart->bottom_bytes += chart->least[i];
	chart->top_bytes =
		fmax(chart->top_bytes, chart->bottom_bytes * (1 + LEAST_SPAN_SHARE) + MIB);
}

static void draw_column(const struct chart *chart, const json_t *point, int column, int top,
                        int rows)
{
	double row_bytes = (chart->top_bytes - chart->bottom_bytes) / rows, sum = 0;
	double bytes[MOST_LAYERS];
	int row = 0;

	split(chart, point, bytes);
	for (size_t i = 0; i < chart->count; i++)
		for (sum += bytes[i] - chart->least[i]; row < rows && (row + 0.5) * row_bytes < sum;
		     row++)
			live_draw__text(top + rows - 1 - row, column,
			                COLOR_PAIR(chart->layers[i].ink), chart->layers[i].glyph);
	if (!row)
		live_draw__text(top + rows - 1, column, A_DIM, "_");
}

static void draw_axes(const struct chart *chart, int top, int rows)
{
	struct spelled high = units__bytes(chart->top_bytes),
		       low = units__bytes(chart->bottom_bytes), end = units__duration(chart->end_s);

	live_draw__text(top, AXIS_WIDTH - 2 - (int)strlen(high.text), A_DIM, high.text);
	live_draw__text(top + rows - 1, AXIS_WIDTH - 2 - (int)strlen(low.text), A_DIM, low.text);
	for (int row = 0; row < rows; row++)
		live_draw__text(top + row, AXIS_WIDTH - 1, A_DIM, "│");
	live_draw__text(top + rows, AXIS_WIDTH, A_DIM, units__duration(chart->start_s).text);
	live_draw__text(top + rows, COLS - 1 - (int)strlen(end.text), A_DIM, end.text);
}

/* In one row or two. */
static void draw_key(const struct chart *chart, int row)
{
	double bytes[MOST_LAYERS];
	int column = 1, first_row = row;

	split(chart, json_array_get(chart->points, json_array_size(chart->points) - 1), bytes);
	for (size_t i = 0; i < chart->count; i++) {
		g_autofree char *label = g_strdup_printf(" %s %s  ", chart->layers[i].name,
		                                         units__bytes(bytes[i]).text);

		if (!bytes[i])
			continue;
		if (column + (int)strlen(label) + 1 > COLS && row == first_row) {
			row++;
			column = 1;
		}
		column = live_draw__text(row, column, COLOR_PAIR(chart->layers[i].ink),
		                         chart->layers[i].glyph);
		column = live_draw__text(row, column, A_NORMAL, label);
	}
}

void live_draw__chart(int top, int rows, const json_t *resource)
{
	bool is_host = !g_strcmp0(json__text(resource, "name"), "host");
	struct chart chart = {.points = json_object_get(resource, "points"),
	                      .layers = is_host ? host_layers : gpu_layers,
	                      .count = is_host ? G_N_ELEMENTS(host_layers)
	                                       : G_N_ELEMENTS(gpu_layers)};
	int columns = COLS - AXIS_WIDTH - 1;
	size_t index = 0;

	rows -= 3;
	if (rows < 2 || columns < 2 * AXIS_WIDTH || !json_array_size(chart.points))
		return;
	measure(&chart);
	for (int column = 0; column < columns; column++) {
		double at_s =
			chart.start_s + (chart.end_s - chart.start_s) * (column + 1.001) / columns;

		while (index + 1 < json_array_size(chart.points) &&
		       field_of(json_array_get(chart.points, index + 1), 0) <= at_s)
			index++;
		draw_column(&chart, json_array_get(chart.points, index), AXIS_WIDTH + column, top,
		            rows);
	}
	draw_axes(&chart, top, rows);
	draw_key(&chart, top + rows + 1);
}

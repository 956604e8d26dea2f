#include "cli/live_screen.h"

#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "cli/live_draw.h"
#include "cli/stream.h"
#include "report/json_fields.h"

/* <term.h> would define words such as `lines` as macros. */
extern int setupterm(const char *name, int fd, int *status);

/* A resize that comes just before a wait is drawn after this long. */
#define WAIT_MS         500
#define ESCAPE          27
#define ESCAPE_MS       50
#define MOST_CHART_ROWS 14
#define WRAP_INDENT     11

#define OVERVIEW_KEYS "↑↓ select   enter open   r report   q quit"
#define DETAIL_KEYS   "↑↓ scroll   esc back   q quit"

struct screen {
	json_t *view;
	GString *input;
	pid_t front;
	char *selected; /* an item's key; NULL for the first, whichever that is */
	char *opened;   /* the text that is open, as it last was; or NULL */
	bool is_report_open;
	int first_row, scroll;
	size_t charted;
};

static const char *capability(const char *name)
{
	const char *value = tigetstr(name);

	return value && value != (char *)-1 ? value : "";
}

int live_screen__check(struct error *error)
{
	int status;

	if (!painter__has_terminal(STDIN_FILENO) || !painter__has_terminal(STDOUT_FILENO))
		return error__set(
			error, ENOTTY,
			"Leave it out, or run it in the foreground of a terminal, as with "
			"`ssh -t` or `srun --pty`.",
			"--live needs a terminal");
	if (setupterm(NULL, STDOUT_FILENO, &status) != OK || !*capability("cup"))
		return error__set(error, ENOTTY, "Set TERM=xterm, or leave --live out.",
		                  "--live cannot draw on a terminal of type '%s'",
		                  g_getenv("TERM"));
	return 0;
}

char *live_screen__reset_text(void)
{
	return g_strconcat(capability("sgr0"), capability("rmkx"), capability("cnorm"),
	                   capability("rmcup"), NULL);
}

static void take_terminal(void)
{
	static const short colours[] = {
		[INK_RED] = COLOR_RED,   [INK_GREEN] = COLOR_GREEN,     [INK_YELLOW] = COLOR_YELLOW,
		[INK_BLUE] = COLOR_BLUE, [INK_MAGENTA] = COLOR_MAGENTA, [INK_CYAN] = COLOR_CYAN};

	/* Reports are UTF-8, also where sudo or a batch system has reset the locale. */
	if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
		(void)(setlocale(LC_CTYPE, "C.UTF-8") ?: setlocale(LC_CTYPE, "en_US.UTF-8"));
	/* These would pin the size. */
	g_unsetenv("LINES");
	g_unsetenv("COLUMNS");
	initscr();
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_MS);
	if (!stream__has_colour(stdout) || start_color() != OK || use_default_colors() != OK)
		return;
	for (int ink = INK_RED; ink <= INK_CYAN; ink++)
		init_pair((short)ink, colours[ink], -1);
}

static json_t *items_of(const struct screen *screen)
{
	return json_object_get(screen->view, "items");
}

/* Returns -1 if the item has gone. */
static int selected_index(const struct screen *screen)
{
	json_t *item;
	size_t index;

	json_array_foreach (items_of(screen), index, item)
		if (!screen->selected || !g_strcmp0(json__text(item, "key"), screen->selected))
			return (int)index;
	return -1;
}

static void select_index(struct screen *screen, int index)
{
	int last = (int)json_array_size(items_of(screen)) - 1;

	g_free(screen->selected);
	screen->selected = g_strdup(
		json__text(json_array_get(items_of(screen), CLAMP(index, 0, last)), "key"));
}

/* What is open follows the reports, and stays as it was if its item goes. */
static void update_opened(struct screen *screen)
{
	const char *text =
		screen->is_report_open
			? json__text(screen->view, "report")
			: json__text(json_array_get(items_of(screen), selected_index(screen)),
	                             "detail");

	if (text) {
		g_free(screen->opened);
		screen->opened = g_strdup(text);
	}
}

/* Returns the next row. */
static int draw_header(const struct screen *screen)
{
	const char *verdict = json__text(screen->view, "verdict");
	enum ink ink = !g_strcmp0(verdict, "growing")  ? INK_RED
	               : !g_strcmp0(verdict, "steady") ? INK_GREEN
	                                               : INK_YELLOW;
	int column = live_draw__text(0, 1, A_BOLD | COLOR_PAIR(ink), verdict);

	live_draw__text(0, column + 3, A_BOLD, json__text(screen->view, "title"));
	return 1;
}

static int draw_resources(struct screen *screen, int row)
{
	json_t *resources = json_object_get(screen->view, "resources"), *resource;
	size_t count = json_array_size(resources), index;
	int chart_rows = MIN((LINES - (int)count) * 2 / 5, MOST_CHART_ROWS);

	screen->charted %= MAX(count, 1);
	json_array_foreach (resources, index, resource) {
		live_draw__text(row++, 1, count > 1 && index == screen->charted ? A_BOLD : A_NORMAL,
		                json__text(resource, "line"));
	}
	live_draw__text(row++, 1, A_DIM,
	                json__text(screen->view, "message") ?: json__text(screen->view, "status"));
	if (chart_rows < 5)
		return row;
	live_draw__chart(row, chart_rows + 1, json_array_get(resources, screen->charted));
	return row + chart_rows + 1;
}

/* Draws the rows from first_row on, if top is not negative. Returns the selected item's row. */
static int lay_out_items(const struct screen *screen, int top)
{
	int row = 0, selected = MAX(selected_index(screen), 0), selected_row = 0;
	const char *section = NULL;
	json_t *item;
	size_t index;

	json_array_foreach (items_of(screen), index, item) {
		bool is_first = g_strcmp0(section, json__text(item, "section"));

		section = json__text(item, "section");
		for (int is_title = is_first; is_title >= 0; is_title--, row++) {
			int at = top + row - screen->first_row;
			bool is_selected = !is_title && (int)index == selected;

			selected_row = is_selected ? row : selected_row;
			if (top < 0 || at < top || at >= LINES - 1)
				continue;
			live_draw__text(at, 0, A_BOLD, is_selected ? ">" : "");
			live_draw__text(at, 1,
			                is_title      ? A_BOLD
			                : is_selected ? A_REVERSE
			                              : A_NORMAL,
			                is_title ? section : json__text(item, "line"));
		}
	}
	return selected_row;
}

static void draw_items(struct screen *screen, int top)
{
	int selected_row = lay_out_items(screen, -1), rows = MAX(LINES - 1 - top, 1);

	/* With the row above it, which may be its section's title. */
	screen->first_row = MAX(MIN(screen->first_row, selected_row - 1), selected_row - rows + 1);
	screen->first_row = MAX(screen->first_row, 0);
	lay_out_items(screen, top);
}

/* A long line goes on in the next row. Returns how many rows the text has. */
static int lay_out_detail(const struct screen *screen, int top)
{
	int row = 0, indent = 0;

	for (const char *at = screen->opened; *at; row++) {
		const char *end = at;
		int shown = top + row - screen->scroll;

		for (int column = indent; *end && *end != '\n'; end = g_utf8_next_char(end)) {
			column += 1 + g_unichar_iswide(g_utf8_get_char(end));
			if (column > COLS && end > at)
				break;
		}
		if (top >= 0 && shown >= top && shown < LINES - 1) {
			g_autofree char *part = g_strndup(at, end - at);

			live_draw__text(shown, indent, A_NORMAL, part);
		}
		indent = *end == '\n' ? 0 : MIN(WRAP_INDENT, COLS / 4);
		at = end + (*end == '\n');
	}
	return row;
}

static void draw(struct screen *screen)
{
	int row, column;

	erase();
	row = draw_header(screen);
	if (screen->opened) {
		int hidden = lay_out_detail(screen, -1) - (LINES - row - 2);

		screen->scroll = MAX(MIN(screen->scroll, hidden), 0);
		lay_out_detail(screen, row + 1);
	} else {
		draw_items(screen, draw_resources(screen, row));
	}
	move(LINES - 1, 0);
	clrtoeol();
	column = live_draw__text(LINES - 1, 1, A_DIM, screen->opened ? DETAIL_KEYS : OVERVIEW_KEYS);
	if (!screen->opened && json_array_size(json_object_get(screen->view, "resources")) > 1)
		live_draw__text(LINES - 1, column + 3, A_DIM, "tab next chart");
	refresh();
}

static int rows_moved_by(int key)
{
	switch (key) {
	case KEY_UP:
	case 'k':
		return -1;
	case KEY_DOWN:
	case 'j':
		return 1;
	case KEY_PPAGE:
		return -LINES / 2;
	case KEY_NPAGE:
	case ' ':
		return LINES / 2;
	case KEY_HOME:
		return -G_MAXSHORT;
	case KEY_END:
		return G_MAXSHORT;
	default:
		return 0;
	}
}

static void take_key(struct screen *screen, int key)
{
	int index = MAX(selected_index(screen), 0), moved = rows_moved_by(key);
	bool opens = key == '\n' || key == KEY_ENTER || key == KEY_RIGHT;

	if (key == 'q' && getppid() == screen->front) {
		kill(screen->front, SIGINT);
	} else if (key == ('L' & 0x1f)) {
		clearok(curscr, true);
	} else if (screen->opened) {
		screen->scroll += moved;
		if (key == ESCAPE || key == KEY_LEFT || key == KEY_BACKSPACE || key == '\n')
			g_clear_pointer(&screen->opened, g_free);
	} else if (opens || key == 'r') {
		select_index(screen, index);
		screen->is_report_open = !opens;
		screen->scroll = 0;
		update_opened(screen);
	} else if (moved) {
		select_index(screen, index + moved);
	} else if (key == '\t') {
		screen->charted++;
	}
}

/* Only the newest view counts. Returns false at the socket's end. */
static bool receive(struct screen *screen, int fd)
{
	char buffer[65536];
	ssize_t got = read(fd, buffer, sizeof(buffer));
	const char *start, *end;
	json_t *view;

	if (got <= 0)
		return got < 0 && errno == EINTR;
	g_string_append_len(screen->input, buffer, got);
	start = screen->input->str;
	end = strrchr(start, '\n');
	if (!end)
		return true;
	start = memrchr(start, '\n', end - start) ?: start;
	view = json_loadb(start, end - start, 0, NULL);
	g_string_erase(screen->input, 0, end + 1 - screen->input->str);
	if (!view)
		return true;
	if (!screen->view)
		take_terminal();
	json_decref(screen->view);
	screen->view = view;
	if (screen->opened)
		update_opened(screen);
	return true;
}

void live_screen__run(int fd, const void *unused)
{
	struct screen screen = {.input = g_string_new(NULL), .front = getppid()};

	(void)unused;
	for (;;) {
		struct pollfd fds[] = {{.fd = fd, .events = POLLIN | POLLRDHUP},
		                       {.fd = screen.view ? STDIN_FILENO : -1, .events = POLLIN}};

		poll(fds, G_N_ELEMENTS(fds), WAIT_MS);
		if ((fds[0].revents | fds[1].revents) & ~POLLIN ||
		    (fds[0].revents && !receive(&screen, fd)))
			break;
		if (!screen.view)
			continue;
		for (int key; (key = getch()) != ERR;)
			take_key(&screen, key);
		draw(&screen);
	}
	if (screen.view)
		endwin();
}

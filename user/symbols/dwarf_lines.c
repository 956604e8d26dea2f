#include "symbols/dwarf_lines.h"

#include <dwarf.h>

#define END_OF_SEQUENCE UINT32_MAX

/* It holds up to the address of the next row. */
struct row {
	uint64_t address;
	uint32_t file;
	int line;
};

struct dwarf_lines {
	GPtrArray *files;
	struct row *rows; /* by address */
	size_t count;
};

static void copy_files(Dwarf_Die *unit, GPtrArray *paths)
{
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
	Dwarf_Files *files;
	size_t count;

	if (dwarf_getsrcfiles(unit, &files, &count))
		return;
	for (size_t i = 0; i < count; i++) {
		const char *file = dwarf_filesrc(files, i, NULL, NULL);
		g_autofree char *path = NULL;

		if (file && file[0] != '/' && folder && folder[0] == '/')
			path = g_canonicalize_filename(file, folder);
		g_ptr_array_add(paths, (void *)g_intern_string(path ?: file));
	}
}

static struct row read_row(Dwarf_Line *line)
{
	struct row row = {0};
	size_t file = END_OF_SEQUENCE - 1;
	bool is_end = true;
	Dwarf_Files *files;

	dwarf_lineaddr(line, &row.address);
	dwarf_lineno(line, &row.line);
	dwarf_line_file(line, &files, &file);
	dwarf_lineendsequence(line, &is_end);
	row.file = is_end ? END_OF_SEQUENCE : MIN(file, END_OF_SEQUENCE - 1);
	row.line = MAX(row.line, 0);
	return row;
}

struct dwarf_lines *dwarf_lines__copy(Dwarf_Die *unit)
{
	struct dwarf_lines *lines = g_new0(struct dwarf_lines, 1);
	struct row *rows;
	size_t count, kept = 0;
	Dwarf_Lines *all;

	lines->files = g_ptr_array_new();
	if (dwarf_getsrclines(unit, &all, &count) || !count)
		return lines;
	copy_files(unit, lines->files);
	rows = g_new(struct row, count);
	/* Of the rows at one address the last counts, and most differ only in their column. */
	for (size_t i = 0; i < count; i++) {
		struct row row = read_row(dwarf_onesrcline(all, i));

		if (kept && rows[kept - 1].address == row.address)
			kept--;
		if (!kept || rows[kept - 1].file != row.file || rows[kept - 1].line != row.line)
			rows[kept++] = row;
	}
	lines->rows = g_renew(struct row, rows, kept);
	lines->count = kept;
	return lines;
}

void dwarf_lines__free(struct dwarf_lines *lines)
{
	if (!lines)
		return;
	g_ptr_array_unref(lines->files);
	g_free(lines->rows);
	g_free(lines);
}

bool dwarf_lines__find(const struct dwarf_lines *lines, uint64_t address, const char **file,
                       int *line)
{
	size_t low = 0, high = lines->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (lines->rows[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low || lines->rows[low - 1].file == END_OF_SEQUENCE)
		return false;
	*file = dwarf_lines__file(lines, lines->rows[low - 1].file);
	*line = lines->rows[low - 1].line;
	return true;
}

const char *dwarf_lines__file(const struct dwarf_lines *lines, uint64_t index)
{
	return index < lines->files->len ? lines->files->pdata[index] : NULL;
}

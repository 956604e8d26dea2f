#include "symbols/line_table.h"

#define NO_LINE_3_10 (-128)

/* Pairs of a step in the bytecode and a step in the line. The last line runs to the end. */
static int64_t line_3_8(const uint8_t *table, size_t bytes, int64_t line, int64_t offset)
{
	for (size_t i = 0; i + 1 < bytes; i += 2) {
		offset -= table[i];
		if (offset < 0)
			break;
		line += (int8_t)table[i + 1];
	}
	return line;
}

/* Pairs of a range's length and the step to its line. */
static int64_t line_3_10(const uint8_t *table, size_t bytes, int64_t line, int64_t offset)
{
	for (size_t i = 0; i + 1 < bytes; i += 2) {
		bool has_line = (int8_t)table[i + 1] != NO_LINE_3_10;

		line += has_line ? (int8_t)table[i + 1] : 0;
		offset -= table[i];
		if (offset < 0)
			return has_line ? line : 0;
	}
	return 0;
}

static int64_t signed_varint(const uint8_t *at, const uint8_t *end)
{
	int64_t value = 0;

	for (int shift = 0; at < end && shift < 36; shift += 6, at++) {
		value |= (int64_t)(*at & 63) << shift;
		if (!(*at & 64))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/* Only an entry's first byte has its top bit set, so the columns need no decoding. */
static int64_t line_3_11(const uint8_t *table, size_t bytes, int64_t line, int64_t offset)
{
	enum {
		ONE_LINE = 10,
		NO_COLUMNS = 13,
		LONG_FORM = 14,
		NO_LINE = 15
	};

	for (size_t i = 0; i < bytes; i++) {
		int kind = table[i] >> 3 & 15;

		if (!(table[i] & 128))
			continue;
		if (kind == NO_COLUMNS || kind == LONG_FORM)
			line += signed_varint(table + i + 1, table + bytes);
		else if (kind >= ONE_LINE && kind < NO_COLUMNS)
			line += kind - ONE_LINE;
		offset -= 2LL * ((table[i] & 7) + 1);
		if (offset < 0)
			return kind == NO_LINE ? 0 : line;
	}
	return 0;
}

int line_table__line(enum line_format format, const uint8_t *table, size_t bytes, int first_line,
                     int position)
{
	int64_t line;

	/* A frame that has not started yet. */
	if (position < 0)
		line = position >= -2 ? first_line : 0;
	else if (format == LINES_3_8)
		line = line_3_8(table, bytes, first_line, position);
	else if (format == LINES_3_10)
		line = line_3_10(table, bytes, first_line, 2LL * position);
	else
		line = line_3_11(table, bytes, first_line, position);
	return line > 0 && line <= INT32_MAX ? (int)line : 0;
}

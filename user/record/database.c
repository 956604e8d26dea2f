#include "record/database.h"

#include <stdarg.h>

sqlite3_stmt *database__query(sqlite3 *db, const char *sql, const char *types, ...)
{
	sqlite3_stmt *statement = NULL;
	va_list args;

	sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
	va_start(args, types);
	for (int i = 0; statement && types[i]; i++) {
		if (types[i] == 'i') {
			sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t));
		} else if (types[i] == 'r') {
			sqlite3_bind_double(statement, i + 1, va_arg(args, double));
		} else if (types[i] == 't') {
			sqlite3_bind_text(statement, i + 1, va_arg(args, const char *), -1,
			                  SQLITE_TRANSIENT);
		} else {
			GBytes *blob = va_arg(args, GBytes *);

			sqlite3_bind_blob64(statement, i + 1, g_bytes_get_data(blob, NULL),
			                    g_bytes_get_size(blob), SQLITE_TRANSIENT);
		}
	}
	va_end(args);
	return statement;
}

int database__run(sqlite3 *db, sqlite3_stmt *statement)
{
	if (!statement)
		return sqlite3_errcode(db);
	while (sqlite3_step(statement) == SQLITE_ROW)
		;
	return sqlite3_finalize(statement);
}

int64_t database__number(sqlite3 *db, const char *sql)
{
	g_autoptr(sqlite3_stmt) statement = database__query(db, sql, "");

	return sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : -1;
}

#include "base/file.h"

#include <fcntl.h>
#include <string.h>

char *file__read_fd(int fd, size_t max_bytes)
{
	g_autoptr(GString) text = g_string_new(NULL);
	char buffer[16384];

	while (text->len < max_bytes) {
		ssize_t got = read(fd, buffer, MIN(sizeof(buffer), max_bytes - text->len));

		if (got < 0)
			return NULL;
		if (!got)
			break;
		g_string_append_len(text, buffer, got);
	}
	return g_string_free(g_steal_pointer(&text), false);
}

char *file__read(int dir_fd, const char *path)
{
	auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? NULL : file__read_fd(fd, MAX_KERNEL_FILE_BYTES);
}

const char *file__field(const char *text, const char *key)
{
	size_t length = strlen(key);

	while (text) {
		if (!strncmp(text, key, length) && (text[length] == ':' || text[length] == ' '))
			return text + length + 1;
		text = strchr(text, '\n');
		text = text ? text + 1 : NULL;
	}
	return NULL;
}

int64_t file__number(const char *text, const char *key)
{
	const char *field = file__field(text, key);
	char *end;
	int64_t number;

	if (!field)
		return 0;
	number = g_ascii_strtoll(field, &end, 10);
	return g_str_has_prefix(end, " kB") ? CLAMP(number, 0, INT64_MAX / 1024) * 1024 : number;
}

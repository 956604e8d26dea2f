/* Bounded reads of small files, and the "key value" lines that the kernel writes in them. */
#pragma once

#include "base/base.h"

/* The largest is /proc/PID/maps, with up to 65,530 lines. */
#define MAX_KERNEL_FILE_BYTES (32 << 20)

/* Returns at most max_bytes, NUL-terminated, or NULL with errno set. The caller frees it. */
char *file__read_fd(int fd, size_t max_bytes);
char *file__read(int dir_fd, const char *path);

/* Finds the line that starts with "key:" or "key ", and returns the rest of it, or NULL. */
const char *file__field(const char *text, const char *key);
/* The field's number, in bytes if it is given in kB; 0 if there is none. */
int64_t file__number(const char *text, const char *key);

/* Root does not parse a file that another user can write: it becomes that user first. */
#pragma once

#include <sys/types.h>

#include "base/base.h"
#include "base/error.h"

struct file_owner {
	uid_t uid; /* 0 if there is nobody to become */
	gid_t gid;
};

/* The file's owner, if this process is root and that user can open it too. */
struct file_owner file_owner__find(const char *path);
bool file_owner__can_read(struct file_owner owner, const char *path);
/* For good. It does nothing for a uid of 0. */
int file_owner__become(struct file_owner owner, const char *path, struct error *error);

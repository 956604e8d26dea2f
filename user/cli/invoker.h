/* The user behind sudo, to whom files and started commands belong. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

struct invoker {
	uid_t uid; /* -1 without sudo */
	gid_t gid;
};

struct invoker invoker__find(void);
/* Gives up root for good. Returns false, with errno set, if that fails. */
bool invoker__become(struct invoker invoker);

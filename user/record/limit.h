/* A limit on memory, as samples store it. */
#pragma once

#include "base/base.h"

struct limit {
	int64_t bytes; /* 0 if unknown */
	/* What can still be taken, counting page cache that can be dropped, and swap. */
	int64_t room_bytes;
	bool is_cgroup;
};

#include "session/reader/object_reader.h"

#include <fcntl.h>

#include "inspect/limit.h"
#include "symbols/cause.h"

/* With less, a walk would reach too little of a training job to be of use. */
#define LEAST_WALK_BYTES (12 << 20)
/* Of the room under a limit that memtrace shares with the job. */
#define ROOM_PART 4

static bool is_library(const char *file)
{
	return cause__is_library(&(struct frame){.is_python = true, .file = file});
}

bool object_reader__aim(struct live_target *live, const struct python_runtime *runtime)
{
	if (!runtime->layout || !runtime->state)
		return false;
	live->target.minor = runtime->layout->minor;
	live->target.runtime = runtime->state;
	live->target.pool_bytes = runtime->pool_bytes;
	live->target.is_library = is_library;
	return true;
}

size_t object_reader__allowance(void)
{
	struct process self = {.pid = getpid(), .proc_fd = open("/proc/self", O_PATH | O_CLOEXEC)};
	struct limit limit = limit__read(&self, &(struct charges){0});
	int64_t bytes = limit.bytes ? MIN(limit.room_bytes / ROOM_PART, WALK_BYTES) : WALK_BYTES;

	close(self.proc_fd);
	return bytes < LEAST_WALK_BYTES ? 0 : bytes;
}

#include "base/child.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The kernel's default for fs.nr_open. */
#define MOST_FILES (1 << 20)

#ifdef __SANITIZE_ADDRESS__
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

static int compare_ints(const void *left, const void *right)
{
	return COMPARE(*(const int *)left, *(const int *)right);
}

void child__begin(const char *name, const int *kept_fds, size_t count)
{
	g_autofree int *sorted = g_memdup2(kept_fds, count * sizeof(int));
	int null_fd = open("/dev/null", O_RDWR), first = STDERR_FILENO + 1;

	prctl(PR_SET_NAME, name);
	/* It must neither keep a pipe open nor write to root's terminal. */
	for (int fd = 0; fd < STDERR_FILENO + !(IS_SANITIZED || g_getenv("MEMTRACE_DEBUG")); fd++)
		dup2(null_fd, fd);
	qsort(sorted, count, sizeof(int), compare_ints);
	for (size_t i = 0; i < count; i++) {
		if (sorted[i] > first)
			syscall(SYS_close_range, first, sorted[i] - 1, 0);
		first = MAX(first, sorted[i] + 1);
	}
	syscall(SYS_close_range, first, ~0U, 0);
}

void child__allow_many_files(void)
{
	struct rlimit files;

	/* Raising the hard limit takes CAP_SYS_RESOURCE. */
	if (getrlimit(RLIMIT_NOFILE, &files) ||
	    (files.rlim_max < MOST_FILES &&
	     !setrlimit(RLIMIT_NOFILE, &(struct rlimit){MOST_FILES, MOST_FILES})))
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

bool child__is_short_of_files(int newest_fd, int reserve)
{
	return newest_fd + (long)reserve >= sysconf(_SC_OPEN_MAX);
}

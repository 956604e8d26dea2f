/*
 * Keeps 64 KiB 50 times a second, and touches them elsewhere: raw_mapper plain|remap|futex
 *
 * The first two map through syscall(2), as UCX's hooks do. The last uses mmap(), and after a line
 * calls syscall(2) for a futex all the time.
 */
#include <linux/futex.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "program.h"

#define BYTES 65536L
#define HOW   PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L

static SITE void *keep(char way)
{
	long block;

	if (way == 'f')
		return used(mmap(NULL, BYTES, HOW));
	block = syscall(SYS_mmap, NULL, way == 'r' ? 4096 : BYTES, HOW); /* plain */
	if (way == 'r')
		block = syscall(SYS_mremap, block, 4096L, BYTES, MREMAP_MAYMOVE); /* remap */
	return used((void *)block);
}

static SITE void use_briefly(void)
{
	long block = syscall(SYS_mmap, NULL, 3 * BYTES, HOW);

	used(memset((void *)block, 1, 3 * BYTES));
	syscall(SYS_munmap, block, 3 * BYTES);
}

int main(int argc, char **argv)
{
	char way = *argv[argc - 1];
	double due_s = now_s();
	int word = 0;

	say("READY");
	for (int step = 0;; step++) {
		bool is_busy = way == 'f' && poll(&(struct pollfd){0, POLLIN, 0}, 1, 0);

		used(memset(keep(way), 1, BYTES));
		if (way != 'f' && step % 10 == 0)
			use_briefly();
		for (due_s += 0.02; now_s() < due_s; usleep(1000))
			for (int i = 0; i < 50 && is_busy; i++)
				syscall(SYS_futex, &word, FUTEX_WAKE, 1);
	}
}

/* Trains on a heap of small blocks, and leaks 1 MB a second: big_heap GIGABYTES [COUNTER] */
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "program.h"

struct progress {
	int64_t steps;
	double cpu_s;
};

static SITE void leak(void)
{
	used(memset(used(malloc(2000)), 1, 2000)); /* culprit */
}

static SITE void step(void)
{
	volatile double sum = 1;

	for (int i = 0; i < 500; i++) {
		free(used(malloc(i % 50 ? 64 : 2000)));
		for (int j = 0; j < 400; j++)
			sum = sum * 1.0000001;
	}
}

int main(int argc, char **argv)
{
	static struct progress unshared;
	struct progress *progress = &unshared;
	double start_s;

	if (argc > 2)
		progress = mmap(NULL, sizeof(*progress), PROT_WRITE, MAP_SHARED,
		                open(argv[2], O_RDWR), 0);
	if (argc < 2 || progress == MAP_FAILED)
		return 2;
	for (long i = 0, count = (long)(strtod(argv[1], NULL) * 1e9 / 96); i < count; i++)
		used(malloc(56 + i % 5 * 16));
	say("READY");
	start_s = now_s();
	for (long made = 0;; progress->steps++) {
		for (; (double)made < 500 * (now_s() - start_s); made++)
			leak();
		step();
		progress->cpu_s = (double)clock() / CLOCKS_PER_SEC;
	}
}

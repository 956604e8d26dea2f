/* Leaks from an awkward place: awkward headless|jit|deep|gap */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "program.h"

#define BLOCK_BYTES 50000

static SITE void *leak(size_t bytes)
{
	return used(memset(used(malloc(bytes)), 1, bytes)); /* culprit */
}

static SITE void *descend(int depth) /* NOLINT(misc-no-recursion) */
{
	return used(depth ? descend(depth - 1) : leak(BLOCK_BYTES));
}

/* Code without a file or unwind information: push %rbx; call *%rsi; pop %rbx; ret. */
static void through_jit(void)
{
	static void (*code)(size_t, void *(*)(size_t));

	if (!code)
		code = memcpy(mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
		                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		              (char[]){0x53, (char)0xff, (char)0xd6, 0x5b, (char)0xc3}, 5);
	code(BLOCK_BYTES, leak);
}

/* The pages of a large buffer are not there until they are used, and BPF cannot fault them in. */
static SITE void below_a_gap(void)
{
	char buffer[60000];

	used(buffer);
	descend(3);
	used(buffer);
}

static void *run(void *how)
{
	double start_s = now_s();

	say("READY");
	for (int made = 0;; usleep(10000)) {
		for (; made < 20 * (now_s() - start_s); made++) {
			if (!strcmp(how, "jit"))
				through_jit();
			else if (!strcmp(how, "gap"))
				below_a_gap();
			else
				descend(strcmp(how, "deep") ? 0 : 5000);
		}
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc < 2)
		return 2;
	pthread_create(&thread, NULL, run, argv[1]);
	await_line();
	pthread_exit(NULL);
}

/* Waits for a line in the middle of a realloc that will fail. It may load a library meanwhile. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "program.h"

#define PAGE        4096UL
#define BLOCK_BYTES (3 * PAGE)

static int ends[2];

static void stall(int number)
{
	char byte = (char)number;

	if (write(ends[1], &byte, 1) != 1 || read(ends[1], &byte, 1) != 1)
		_exit(1);
}

static SITE char *by_stalled_realloc(void)
{
	return used(malloc(BLOCK_BYTES));
}

static void *reallocate(void *block)
{
	return used(realloc(block, (size_t)used((void *)(1UL << 60))));
}

int main(int argc, char **argv)
{
	char *block, *header_page, byte;
	pthread_t thread;

	signal(SIGSEGV, stall);
	say("READY");
	await_line();
	/* So that nothing else is on the page of the block's header. */
	used(malloc(BLOCK_BYTES));
	block = by_stalled_realloc();
	header_page = block - 1 - (uintptr_t)(block - 1) % PAGE;
	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	mprotect(header_page, PAGE, PROT_NONE);
	pthread_create(&thread, NULL, reallocate, block);
	if (read(ends[0], &byte, 1) != 1 || (argc > 1 && !dlopen(argv[1], RTLD_NOW)))
		return 1;
	say("STALLED");
	await_line();
	mprotect(header_page, PAGE, PROT_READ | PROT_WRITE);
	if (write(ends[0], &byte, 1) != 1)
		return 1;
	pthread_join(thread, NULL);
	say("DONE");
	await_line();
	return 0;
}

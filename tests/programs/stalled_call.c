/* Waits for a line in the middle of a realloc that will fail. It may load a library meanwhile. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>

#include "program.h"

#define PAGE        4096UL
#define BLOCK_BYTES (3 * PAGE)

static sem_t has_stalled, may_go_on;

static void stall(int number)
{
	(void)number;
	sem_post(&has_stalled);
	sem_wait(&may_go_on);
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
	char *block, *header_page;
	pthread_t thread;

	signal(SIGSEGV, stall);
	say("READY");
	await_line();
	/* So that nothing else is on the page of the block's header. */
	used(malloc(BLOCK_BYTES));
	block = by_stalled_realloc();
	header_page = block - 1 - (uintptr_t)(block - 1) % PAGE;
	sem_init(&has_stalled, 0, 0);
	sem_init(&may_go_on, 0, 0);
	mprotect(header_page, PAGE, PROT_NONE);
	pthread_create(&thread, NULL, reallocate, block);
	sem_wait(&has_stalled);
	if (argc > 1 && !dlopen(argv[1], RTLD_NOW))
		return 1;
	say("STALLED");
	await_line();
	mprotect(header_page, PAGE, PROT_READ | PROT_WRITE);
	sem_post(&may_go_on);
	pthread_join(thread, NULL);
	say("DONE");
	await_line();
	return 0;
}

/*
 * Leaks so quietly that the heap's probes stay on. At each line it then calls malloc and free as
 * fast as it can until their breakpoints have gone, and says how much CPU time that took.
 */
#include <poll.h>
#include <stdbool.h>
#include <string.h>

#include "program.h"

#define CODE_BYTES  32
#define BLOCK_BYTES 100000
/* Longer than the trial with which the heap's probes start. */
#define SETTLED_S 1.0

static bool is_probed(void)
{
	static char original[CODE_BYTES];
	const void *code = used((void *)free);

	if (!original[0])
		memcpy(original, code, CODE_BYTES);
	return memcmp(original, code, CODE_BYTES) != 0;
}

static double cpu_s(void)
{
	return (double)clock() / CLOCKS_PER_SEC;
}

static void sprint(void)
{
	double start_s = cpu_s();

	while (is_probed())
		free(used(malloc(64)));
	printf("UNPROBED %.3f\n", cpu_s() - start_s);
	fflush(stdout);
}

int main(void)
{
	double unprobed_s = now_s();

	is_probed();
	say("READY");
	for (;;) {
		used(memset(used(malloc(BLOCK_BYTES)), 1, BLOCK_BYTES)); /* culprit */
		if (!is_probed())
			unprobed_s = now_s();
		if (unprobed_s && now_s() > unprobed_s + SETTLED_S) {
			say("PROBED");
			unprobed_s = 0;
		}
		if (poll(&(struct pollfd){.events = POLLIN}, 1, 30)) {
			await_line();
			sprint();
		}
	}
}

/*
 * Leaks by the clock: leaker BLOCK_BYTES BLOCKS_PER_S [busy] [thread] [seccomp] [varied] [ring]
 * busy churns through blocks of the same size, as a training loop does; ring frees old blocks.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "program.h"

#define RING_BLOCKS 1000

static char **words;

static bool has_word(const char *word)
{
	for (char **at = words; *at; at++)
		if (!strcmp(*at, word))
			return true;
	return false;
}

static SITE void *leak(size_t bytes)
{
	return used(memset(used(malloc(bytes)), 1, bytes)); /* culprit */
}

static SITE void churn(size_t bytes)
{
	for (int i = 0; i < 200; i++)
		free(used(malloc(i % 2 ? bytes : 40)));
}

static SITE void *run(void *unused)
{
	static void *ring[RING_BLOCKS];
	size_t bytes = strtoul(words[1], NULL, 10), made = 0;
	double per_s = strtod(words[2], NULL), start_s = now_s();
	bool is_busy = has_word("busy"), is_varied = has_word("varied"), is_ring = has_word("ring");
	unsigned seed = 1;

	for (size_t i = 0; is_ring && i < RING_BLOCKS; i++)
		ring[i] = leak(bytes);
	say("READY");
	for (;; usleep(1000)) {
		for (; (double)made < per_s * (now_s() - start_s); made++) {
			if (is_ring)
				free(ring[made % RING_BLOCKS]);
			ring[made % RING_BLOCKS] =
				leak(is_varied ? bytes / 2 + rand_r(&seed) % bytes : bytes);
		}
		if (is_busy)
			churn(bytes);
	}
	return unused;
}

/* As Docker's profile did, before it knew the system call behind return probes. */
static void reject_new_system_calls(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 335, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		abort();
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc < 3)
		return 2;
	words = argv;
	if (has_word("seccomp"))
		reject_new_system_calls();
	if (!has_word("thread"))
		run(NULL);
	pthread_create(&thread, NULL, run, NULL);
	await_line();
	return 0;
}

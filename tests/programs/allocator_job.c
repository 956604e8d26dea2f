/*
 * A job for any allocator: allocator_job healthy|fragments|random
 *
 * `healthy` keeps a bounded cache among temporaries. `fragments` adds 1 MB a second of pages that
 * hold one block each. `random` changes its blocks at each line, and prints their bytes by band.
 */
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "program.h"

#define CACHED       512
#define PAGE         4096
#define BYTES_PER_S  1e6
#define SIZE_S       6
#define MOST_BATCH   200000
#define RANDOM_SLOTS 30000

static unsigned seed = 1;

static void *touched(size_t bytes)
{
	void *block = malloc(bytes);

	return used(memset(block, 1, malloc_usable_size(block)));
}

static void churn(void)
{
	static void *cache[CACHED];

	for (int i = 0; i < 200; i++) {
		void **slot = &cache[rand_r(&seed) % CACHED];

		free(*slot);
		*slot = touched(16 << rand_r(&seed) % 11);
	}
	free(touched(1 << 20));
}

/* A size's pages serve no other size, and each size is in use for a while only. */
static SITE void fragment(double age_s)
{
	static void *batch[MOST_BATCH];
	static size_t previous_bytes, pages;
	int phase = (int)(age_s / SIZE_S);
	size_t bytes = (size_t)(64 + 16 * (phase % 4)) << phase / 4 % 5, per_page = PAGE / bytes,
	       due = (size_t)((age_s - phase * SIZE_S) * BYTES_PER_S / PAGE), holes, count;

	pages = bytes == previous_bytes ? pages : 0;
	previous_bytes = bytes;
	holes = pages * (per_page - 1);
	count = holes + (due - pages) * per_page;
	pages = due;
	for (size_t i = 0; i < count; i++)
		batch[i] = used(memset(malloc(bytes), 1, bytes)); /* pins */
	for (size_t i = 0; i < count; i++)
		if (i < holes || (i - holes) % per_page)
			free(batch[i]);
}

static void change_at_random(void)
{
	static void *blocks[RANDOM_SLOTS];
	size_t bands[3] = {0};
	int odds = 2 + rand_r(&seed) % 4;

	for (int i = 0; i < RANDOM_SLOTS; i++) {
		size_t most = i < 20 ? 4 << 20 : i < 1000 ? 60000 : 1000, bytes;

		if (rand_r(&seed) % 2) {
			free(blocks[i]);
			blocks[i] = rand_r(&seed) % odds ? touched(1 + rand_r(&seed) % most) : NULL;
		}
		bytes = blocks[i] ? malloc_usable_size(blocks[i]) : 0;
		bands[(bytes > 1024) + (bytes > 65536)] += bytes;
	}
	printf("%zu %zu %zu\n", bands[0], bands[1], bands[2]);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	const char *which = argc > 1 ? argv[1] : "";
	double began_s;

	while (!strcmp(which, "random")) {
		change_at_random();
		await_line();
	}
	for (int i = 0; i < 200; i++)
		churn();
	say("READY");
	for (began_s = now_s();; usleep(100000)) {
		churn();
		if (!strcmp(which, "fragments"))
			fragment(now_s() - began_s);
	}
}

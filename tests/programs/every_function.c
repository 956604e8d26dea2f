/* Four threads keep known blocks from each of libc's functions. test_exact.py has the sums. */
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "program.h"

#define THREADS 4
#define ROUNDS  50
#define PAGE    4096
#define HUGE    (SIZE_MAX / 4)

#define KEEPS(name, call)                                                                          \
	static SITE void *name(void)                                                               \
	{                                                                                          \
		return used(call);                                                                 \
	}

static void *map(void *at, size_t bytes, int flags)
{
	return mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void *aligned(size_t alignment, size_t bytes)
{
	void *block = NULL;

	return posix_memalign(&block, alignment, bytes) ? NULL : block;
}

/* NOLINTBEGIN(clang-analyzer-optin.portability.UnixAPI) */
KEEPS(by_malloc, malloc(101))
KEEPS(by_malloc_of_nothing, malloc(0))
KEEPS(by_mapped_malloc, malloc(300000))
KEEPS(by_calloc, calloc(7, 33))
KEEPS(by_mapped_calloc, calloc(1000, 301))
KEEPS(by_realloc_of_null, realloc(used(NULL), 77))
KEEPS(by_realloc, realloc(used(malloc(10)), 5000))
KEEPS(by_realloc_in_place, realloc(used(malloc(900)), 500))
KEEPS(by_mapped_realloc, realloc(used(malloc(200000)), 700000))
KEEPS(by_reallocarray, reallocarray(used(malloc(10)), 9, 11))
KEEPS(by_posix_memalign, aligned(64, 1001))
KEEPS(by_small_posix_memalign, aligned(8, 55))
KEEPS(by_mapped_posix_memalign, aligned(65536, 400000))
KEEPS(by_memalign, memalign(128, 333))
KEEPS(by_aligned_alloc, aligned_alloc(256, 512))
KEEPS(by_valloc, valloc(1234))
KEEPS(by_pvalloc, pvalloc(5000))
KEEPS(by_strdup, strdup((const char *)used("twelve bytes")))
KEEPS(by_mmap, map(NULL, 3 * PAGE, 0))
KEEPS(by_mremap, mremap(map(NULL, PAGE, 0), PAGE, 5 * PAGE, MREMAP_MAYMOVE))

static SITE void *by_mmap_with_a_hole(void)
{
	char *pages = map(NULL, 8 * PAGE, 0);

	munmap(pages + 2 * PAGE, 3 * PAGE);
	return pages;
}

KEEPS(by_mmap_that_is_replaced, map(NULL, 4 * PAGE, 0))
KEEPS(by_fixed_mmap, map(by_mmap_that_is_replaced(), PAGE, MAP_FIXED))

static SITE void *by_malloc_before_failed_realloc(void)
{
	void *block = used(malloc(61));

	used(realloc(used(block), (size_t)used((void *)HUGE)));
	return block;
}

static SITE void *keeps_nothing(void)
{
	size_t huge = (size_t)used((void *)HUGE);

	used(malloc(huge));
	used(calloc(huge, 8));
	used(aligned(3, 100));
	used(map(NULL, huge, 0));
	used(realloc(used(malloc(40)), 0));
	free(by_malloc());
	free(by_mapped_malloc());
	free(by_mapped_posix_memalign());
	free(by_mapped_realloc());
	free(by_valloc());
	munmap(by_mmap(), 3 * PAGE);
	munmap(by_mremap(), 5 * PAGE);
	return NULL;
}
/* NOLINTEND(clang-analyzer-optin.portability.UnixAPI) */

static void *(*const sites[])(void) = {
	by_malloc,
	by_malloc_of_nothing,
	by_mapped_malloc,
	by_calloc,
	by_mapped_calloc,
	by_realloc_of_null,
	by_realloc,
	by_realloc_in_place,
	by_mapped_realloc,
	by_reallocarray,
	by_posix_memalign,
	by_small_posix_memalign,
	by_mapped_posix_memalign,
	by_memalign,
	by_aligned_alloc,
	by_valloc,
	by_pvalloc,
	by_strdup,
	by_mmap,
	by_mremap,
	by_mmap_with_a_hole,
	by_fixed_mmap,
	by_malloc_before_failed_realloc,
	keeps_nothing,
};

static void *passed_on;

static SITE void *work(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < sizeof(sites) / sizeof(sites[0]); i++)
			sites[i]();
		/* Often another thread's block. */
		free(__atomic_exchange_n(&passed_on, by_calloc(), __ATOMIC_SEQ_CST));
	}
	return unused;
}

int main(void)
{
	pthread_t threads[THREADS];

	/* Fixed, so that the large blocks stay mapped after the first is freed. */
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	say("READY");
	await_line();
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	free(passed_on);
	say("DONE");
	await_line();
	return 0;
}

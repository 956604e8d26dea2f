/* The census of jemalloc, tcmalloc and mimalloc, against what a real process says that it holds. */
#include "unit.h"

#include <stdio.h>
#include <sys/wait.h>

#include "inspect/alloc/census.h"
#include "inspect/proc_counters.h"

#define ROUNDS 6
/* Blocks in the allocator's caches look in use. */
#define MOST_CACHED_BYTES (6 << 20)

static GArray *take_census(struct census *census, const struct process *process)
{
	g_autoptr(GArray) checks = array_of(struct block_check);
	g_autoptr(GPtrArray) censuses = g_ptr_array_new();
	GArray *readings = array_of(struct reading);
	struct maps *maps = maps__read(process);

	g_ptr_array_add(censuses, census);
	census__begin(census, maps, 0, checks);
	census__choose(censuses, INFINITY);
	assert_true(census__continue(census, INFINITY));
	census__add_readings(census, readings);
	maps__free(maps);
	return readings;
}

struct job {
	GPid pid;
	FILE *in, *out;
	struct process *process;
	struct census *census;
	int64_t held_bytes[FOREIGN_BANDS];
};

static void read_line(struct job *job)
{
	char line[128], *at = line;

	assert_non_null(fgets(line, sizeof(line), job->out));
	for (size_t i = 0; i < FOREIGN_BANDS; i++)
		job->held_bytes[i] = g_ascii_strtoll(at, &at, 10);
}

static struct job start(const char *library)
{
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL),
			*folder = g_path_get_dirname(self),
			*program = g_build_filename(folder, "../programs/allocator_job", NULL),
			*preload = g_strconcat("LD_PRELOAD=", library, NULL);
	struct job job;
	struct error error;
	int in, out;

	assert_true(g_spawn_async_with_pipes(NULL, (char *[]){program, "random", NULL},
	                                     (char *[]){preload, NULL}, G_SPAWN_DO_NOT_REAP_CHILD,
	                                     NULL, NULL, &job.pid, &in, &out, NULL, NULL));
	job.in = fdopen(in, "w");
	job.out = fdopen(out, "r");
	read_line(&job);
	assert_int_equal(process__open(job.pid, &job.process, &error), 0);
	job.census = census__new(job.process);
	return job;
}

static void stop(struct job *job)
{
	census__free(job->census);
	process__free(job->process);
	fclose(job->in);
	fclose(job->out);
	waitpid(job->pid, NULL, 0);
}

static void check_counts(const char *library, enum foreign_allocator allocator)
{
	struct job job = start(library);

	for (int round = 0; round < ROUNDS; round++) {
		g_autoptr(GArray) readings = take_census(job.census, job.process);
		int64_t resident_bytes = proc_counters__anonymous_bytes(job.process);

		assert_non_null(readings__find(readings, ACCOUNT_FOREIGN_FREE + allocator));
		for (uint32_t i = 0; i < FOREIGN_BANDS; i++) {
			int64_t counted = readings__find(readings, foreign_account(i))->amount;

			print_message("%s: %ld of %ld\n", library, counted, job.held_bytes[i]);
			assert_in_range(counted, job.held_bytes[i],
			                job.held_bytes[i] + MOST_CACHED_BYTES);
		}
		assert_in_range(readings__find(readings, ACCOUNT_FOREIGN_HEAP)->amount,
		                resident_bytes * 3 / 4, resident_bytes + (1 << 20));
		assert_null(census__blind_spot(job.census, true));
		fputs("\n", job.in);
		fflush(job.in);
		read_line(&job);
	}
	stop(&job);
}

TEST(jemalloc_is_counted)
{
	check_counts(getenv("JEMALLOC") ?: "libjemalloc.so.2", ALLOCATOR_JEMALLOC);
}

TEST(tcmalloc_is_counted)
{
	check_counts(getenv("TCMALLOC") ?: "libtcmalloc_minimal.so.4", ALLOCATOR_TCMALLOC);
}

TEST(mimalloc_is_counted)
{
	check_counts(getenv("MIMALLOC") ?: "libmimalloc.so.2", ALLOCATOR_MIMALLOC);
}

TEST(an_allocator_that_is_not_found_gets_no_number_and_a_note)
{
	struct job job = start("");

	for (int round = 0; round < ROUNDS; round++) {
		g_autoptr(GArray) readings = take_census(job.census, job.process);

		assert_null(readings__find(readings, ACCOUNT_FOREIGN_HEAP));
	}
	assert_null(census__blind_spot(job.census, false));
	assert_non_null(census__blind_spot(job.census, true));
	stop(&job);
}

RUN_TESTS(CASE(jemalloc_is_counted), CASE(tcmalloc_is_counted), CASE(mimalloc_is_counted),
          CASE(an_allocator_that_is_not_found_gets_no_number_and_a_note))

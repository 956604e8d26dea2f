/* The kernel's text files: regions, cgroups and status. */
#include "unit.h"

#include <glib/gstdio.h>

#include "base/file.h"
#include "inspect/cgroup.h"
#include "inspect/limit.h"
#include "inspect/maps.h"
#include "probe/uretprobe_quirks.h"

#define MAPS                                                                                       \
	"1000-3000 r-xp 00002000 fe:01 77      /opt/my models/a.so (deleted)\n"                    \
	"3000-4000 rw-s 00000000 00:00 0 \n"                                                       \
	"2000-5000 rw-p 00000000 00:00 0      [heap]\n"

TEST(regions_keep_their_names_and_never_overlap)
{
	struct maps *maps = maps__parse(g_strdup(MAPS));
	const struct region *region = maps__find(maps, 0x2fff);

	assert_int_equal(maps->regions->len, 2);
	assert_string_equal(region->name, "/opt/my models/a.so (deleted)");
	assert_true(region->executable && !region->writable && region->inode == 77);
	assert_int_equal(region->file_offset, 0x2000);
	assert_true(maps__find(maps, 0x3000)->shared);
	assert_null(maps__find(maps, 0x4000));
	maps__free(maps);
}

TEST(damaged_regions_stay_ordered)
{
	for (int i = 0; i < 5000; i++) {
		char *text = g_strdup(MAPS);
		uint64_t covered = 0;
		struct maps *maps;

		for (int edits = 0; edits < 4; edits++)
			text[g_random_int_range(0, sizeof(MAPS) - 1)] =
				"0f- :\n"[g_random_int_range(0, 7)];
		maps = maps__parse(text);
		array_for_each (struct region, region, maps->regions) {
			assert_true(covered <= region->start && region->start < region->end);
			covered = region->end;
		}
		maps__free(maps);
	}
}

static void check_folder(const char *cgroups, const char *mounts, const char *expected)
{
	g_autofree char *folder = cgroup__memory_folder(cgroups, mounts);

	assert_string_equal(folder ?: "none", expected);
}

TEST(the_memory_cgroup_is_found)
{
	const char *both = "1 0 0:1 / /cg/two rw - cgroup2 none rw\n"
			   "2 0 0:2 / /cg/my\\040memory rw shared:5 - cgroup none rw,cpu,memory\n";
	const char *container = "1 0 0:1 /pod /cg rw - cgroup2 none rw\n";

	check_folder("0::/job\n", both, "/cg/two/job");
	check_folder("4:cpu,memory:/a:b\n0::/job\n", both, "/cg/my memory/a:b");
	check_folder("0::/pod/job\n", container, "/cg/job");
	check_folder("0::/pod2/job\n", container, "none");
	check_folder("0::/../other\n", both, "none");
}

TEST(the_nearest_limit_may_be_a_parents)
{
	static const char *const files[][2] = {
		{"memory.max", "1000"},      {"memory.current", "900"},
		{"memory.swap.max", "0"},    {"memory.stat", "active_file 10\ninactive_file 20\n"},
		{"job/memory.max", "500\n"}, {"job/memory.current", "100"},
	};
	g_autofree char *top = g_dir_make_tmp(NULL, NULL),
			*job = g_build_filename(top, "job", NULL);
	struct limit limit = {.bytes = 8000, .room_bytes = 4000};

	assert_int_equal(g_mkdir(job, 0700) | g_chdir(top), 0);
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
		g_file_set_contents(files[i][0], files[i][1], -1, NULL);
	limit__apply_cgroup(job, 50, &limit, &(struct charges){0});
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
		g_remove(files[i][0]);
	g_rmdir(job);
	g_rmdir(top);
	assert_int_equal(limit.bytes, 1000);
	assert_int_equal(limit.room_bytes, 130);
}

TEST(return_probes_stay_off_where_they_crash)
{
	const char *plain = "Name:\tshstk\nSeccomp:\t0\nx86_Thread_features:\t\nlocked:\tshstk\n";
	const char *confined = "Seccomp:\t2\nSeccomp_filters:\t1\n";
	const char *shadowed = "Seccomp:\t0\nx86_Thread_features:\tshstk \n";

	for (enum trampoline kind = 0; kind <= TRAMPOLINE_SYSCALL; kind++) {
		assert_null(uretprobe_quirks__of_target(kind, plain));
		assert_int_equal(!!uretprobe_quirks__of_target(kind, confined),
		                 kind == TRAMPOLINE_FILTERED_SYSCALL);
		assert_int_equal(!!uretprobe_quirks__of_target(kind, shadowed),
		                 kind == TRAMPOLINE_BREAKPOINT);
	}
}

TEST(a_field_may_be_missing_or_huge)
{
	assert_int_equal(file__number("Name: a\nVmRSS:  12 kB", "VmRSS"), 12288);
	assert_int_equal(file__number("", "VmRSS"), 0);
	assert_int_equal(file__number("VmRSS: 99999999999999999 kB", "VmRSS"), INT64_MAX - 1023);
}

RUN_TESTS(CASE(a_field_may_be_missing_or_huge), CASE(regions_keep_their_names_and_never_overlap),
          CASE(damaged_regions_stay_ordered), CASE(the_memory_cgroup_is_found),
          CASE(the_nearest_limit_may_be_a_parents), CASE(return_probes_stay_off_where_they_crash))

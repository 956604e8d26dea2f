#include "probe/functions.h"

#include "base/text.h"

#define HEAP(name, ...)                                                                            \
	{                                                                                          \
		name, LIBRARY_LIBC, FAMILY_HEAP,                                                   \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}
#define MAPPING(name, ...)                                                                         \
	{                                                                                          \
		name, LIBRARY_LIBC, FAMILY_MAPPING,                                                \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}

/* A row that allocates gets a return probe, and an exception through one aborts the target. No
 * function here may throw. */
const struct function functions[] = {
	{"_dl_debug_state", LIBRARY_LOADER, FAMILY_LOADER, {.action = CALL_LOAD_LIBRARY}},
	MAPPING("munmap", CALL_UNMAP, .address_arg = 1, .size_arg = 2),
	MAPPING("mremap", CALL_REMAP, .address_arg = 1, .size_arg = 3, .whole_pages = true),
	MAPPING("mmap", CALL_MAP, .size_arg = 2, .whole_pages = true),
	HEAP("free", CALL_FREE, .address_arg = 1),
	HEAP("realloc", CALL_REALLOCATE, .address_arg = 1, .size_arg = 2),
	HEAP("posix_memalign", CALL_ALLOCATE, .result_arg = 1, .size_arg = 3),
	HEAP("aligned_alloc", CALL_ALLOCATE, .size_arg = 2),
	HEAP("memalign", CALL_ALLOCATE, .size_arg = 2),
	HEAP("valloc", CALL_ALLOCATE, .size_arg = 1),
	HEAP("pvalloc", CALL_ALLOCATE, .size_arg = 1, .whole_pages = true),
	HEAP("calloc", CALL_ALLOCATE, .count_arg = 1, .size_arg = 2),
	HEAP("malloc", CALL_ALLOCATE, .size_arg = 1),
};

const size_t function_count = G_N_ELEMENTS(functions);
G_STATIC_ASSERT(G_N_ELEMENTS(functions) <= MAX_FUNCTIONS);

function_set functions__of_family(enum family family)
{
	function_set set = 0;

	for (size_t i = 0; i < function_count; i++)
		set |= functions[i].family == family ? FUNCTION_BIT(i) : 0;
	return set;
}

function_set functions__releasing(void)
{
	function_set set = 0;

	for (size_t i = 0; i < function_count; i++)
		set |= functions[i].spec.address_arg ? FUNCTION_BIT(i) : 0;
	return set;
}

bool functions__is_library(enum library library, const char *path)
{
	static const char *const patterns[][2] = {
		[LIBRARY_LIBC] = {"libc.so.6*", "libc-2.*.so*"},
		[LIBRARY_LOADER] = {"ld-linux-x86-64.so*", "ld-2.*.so*"},
	};

	return g_pattern_match_simple(patterns[library][0], text__basename(path)) ||
	       g_pattern_match_simple(patterns[library][1], text__basename(path));
}

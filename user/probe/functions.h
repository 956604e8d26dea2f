/* The functions that are probed. Supporting another one is another row. */
#pragma once

#include "base/base.h"
#include "probe_abi.h"

enum library {
	LIBRARY_LIBC,
	LIBRARY_LOADER,
};

/* A family's probes make sense only together: an allocation must not be seen without its free. */
enum family {
	FAMILY_HEAP,
	FAMILY_MAPPING,
	FAMILY_LOADER,
	FAMILIES,
};

struct function {
	const char *name;
	enum library library;
	enum family family;
	struct call_spec spec;
};

/* Those that release come first, which is the order in which they must be attached. */
extern const struct function functions[];
extern const size_t function_count;

/* A set of rows, one bit each. */
typedef uint64_t function_set;
#define FUNCTION_BIT(index) ((function_set)1 << (index))

function_set functions__of_family(enum family family);
/* Those that can end a block's life. */
function_set functions__releasing(void);
bool functions__is_library(enum library library, const char *path);

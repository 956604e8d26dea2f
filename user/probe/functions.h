/* The functions that are probed. Supporting another one is another row. */
#pragma once

#include "base/base.h"
#include "probe_abi.h"

enum library {
	LIBRARY_NONE,
	LIBRARY_LIBC,
	LIBRARY_LOADER,
	LIBRARY_ALLOCATOR, /* jemalloc, tcmalloc or mimalloc */
	LIBRARY_CUDART,
	LIBRARY_CUDA,
	LIBRARY_C10,
	LIBRARIES,
};

struct function {
	const char *name;
	enum library library;
	enum family family;
	struct call_spec spec;
};

/* In a family, those that release come first, which is the order in which they are attached. */
extern const struct function functions[];
extern const size_t function_count;

/* A set of rows, one bit each. */
typedef unsigned __int128 function_set;
#define FUNCTION_BIT(index) ((function_set)1 << (index))

function_set functions__of_family(enum family family);
function_set functions__of_library(enum library library);
function_set functions__with_action(enum call_action action);
/* syscall(2), which maps memory in a few jobs, and waits for locks in many. */
function_set functions__of_syscall(void);
/* Those that can show that a block was transient. */
function_set functions__releasing(void);
/* By the file's name. */
enum library functions__library_of(const char *path);

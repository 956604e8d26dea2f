/* The release. The Makefile reads it from here. */
#pragma once

#define MEMTRACE_VERSION "0.1.0"

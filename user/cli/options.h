/* The command line. */
#pragma once

#include "base/error.h"
#include "probe/link.h"

struct options {
	bool wants_help;
	pid_t pid;
	double interval_s;
	int count;         /* 0: no end */
	double duration_s; /* 0: no end */
	bool is_json, is_exact;
	const char *report_file;
	int top;
	double budget;
	int max_blocks;
	enum link_kind newest_link;
};

extern const char options_help[];

int options__parse(int argc, char **argv, struct options *options, struct error *error);

/* The decision of --fail-on-growth. */
#pragma once

#include "analysis/report.h"

enum leak_test_result {
	LEAK_TEST_PASSED, /* the whole run rules the rate out */
	LEAK_TEST_FAILED, /* a resource grows faster */
	LEAK_TEST_UNDECIDED,
};

/* A rate of 0 stands for any growth that can be measured. Unless it passed, *reason is to be freed.
 */
enum leak_test_result leak_test__judge(const struct report *report, double most_bytes_per_s,
                                       char **reason);

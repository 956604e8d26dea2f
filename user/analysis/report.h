/* The result of an analysis, which every output format shows. */
#pragma once

#include "analysis/trend.h"
#include "record/sample.h"

enum verdict {
	VERDICT_UNDECIDED,
	VERDICT_STEADY,
	VERDICT_GROWING
};
enum kind {
	KIND_LIVE,
	KIND_RETAINED
};
enum space {
	SPACE_HEAP,
	SPACE_MAPPING
};

extern const char *const verdict_names[], *const kind_names[], *const space_names[];

struct finding {
	uint32_t id;
	enum kind kind;
	enum space space;
	GArray *pids;
	double bytes, bytes_per_s;
	bool is_estimated;
	const struct stack *stack; /* the heaviest; NULL if none is known */
	size_t stack_count;
	double whole_stack_share; /* of its rate, the part whose stacks reach the outermost frame */
	double block_bytes;       /* the mean size of the heaviest stack's blocks */
	double spark[SPARK_POINTS];
	const char *advice;
};

struct resource {
	const char *name;
	int64_t used_bytes;
	struct limit limit;
	bool is_rising;          /* by its own count, whatever the findings say */
	double seconds_to_limit; /* 0 if it is not being approached */
	double growth_bytes_per_s, unexplained_bytes_per_s;
};

/* The size classes of one process whose stacks the analysis would like to see. */
struct wish {
	uint32_t generation;
	bool is_unexplained, is_major;
	bool size_classes[SIZE_CLASSES];
};

struct report {
	const struct sample *latest;
	enum verdict verdict;
	double observed_s; /* what the verdict and the rates rest on */
	char *waiting_for; /* or NULL */
	struct resource host;
	GArray *findings; /* by rate, largest first */
	GPtrArray *notes;
	GArray *wishes;
};

struct report *report__new(const struct sample *latest);
void report__free(struct report *report);

/* What one stack of one process has allocated since the attach, and not released. */
struct outstanding {
	int pid;
	const struct stack *stack;
	int64_t bytes, count;
};

/* From the probes that stay on; largest first. */
GArray *report__outstanding(const struct report *report);

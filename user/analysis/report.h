/* The result of an analysis, which every output format shows. */
#pragma once

#include "analysis/trend.h"
#include "model/sample.h"

enum verdict {
	VERDICT_UNDECIDED,
	VERDICT_STEADY,
	VERDICT_GROWING
};

enum kind {
	KIND_LIVE,
	KIND_RETAINED,
	KIND_COPIED,
	KIND_SHARED,
	KIND_FILLING,
	KIND_FILE_CACHE,
};

enum space {
	SPACE_HEAP,
	SPACE_MAPPING,
	SPACE_PYTHON,
	SPACE_PROCESS,
	SPACE_SHM,
	SPACE_CUDA,
	SPACE_TENSOR,
	SPACE_PINNED,
	SPACES,
};

/* What memory had to do with a death. */
enum cause {
	CAUSE_NONE,       /* nothing has died, or it was a normal exit */
	CAUSE_NOT_MEMORY, /* memory was steady, and it was no out-of-memory event */
	CAUSE_UNKNOWN,    /* it was no out-of-memory event, but memory was not known to be steady */
	CAUSE_GROWTH,
	CAUSE_SPIKE,
	CAUSE_NO_ROOM, /* an OOM kill without growth of its own */
	CAUSE_GPU,
	CAUSE_REFUSED, /* an allocation failed shortly before */
};

extern const char *const cause_names[],
	*const end_names[], *const verdict_names[],
				    *const kind_names[], *const space_names[], *const limit_names[];

/* One process's part of a finding. */
struct part {
	int pid, rank;
	double bytes_per_s, room_bytes;
};

/* One stack's part of a finding. */
struct weight {
	const struct stack *stack;
	double bytes, bytes_per_s, blocks;
};

struct finding {
	uint32_t id;
	int gpu; /* -1 for the host */
	enum kind kind;
	enum space space;
	GArray *parts; /* largest first */
	double bytes, bytes_per_s;
	bool is_estimated;
	const struct stack *stack; /* the heaviest; NULL if none is known */
	GArray *weights;           /* of all its stacks */
	double whole_stack_share; /* of its rate, the part whose stacks reach the outermost frame */
	double block_bytes;       /* the mean size of the heaviest stack's blocks; 0 for pages */
	double room_bytes;        /* filling: what it has yet to take */
	const char *file;         /* file-cache: the file, or NULL */
	double spark[SPARK_POINTS];
	const char *advice;
};

struct resource {
	char name[16];
	int gpu; /* -1 for the host */
	int64_t used_bytes;
	struct limit limit;
	bool is_growing;
	bool is_rising;          /* by its own count, whatever the findings say */
	bool is_stirring;        /* it rises cleanly, but too little to say more */
	double span_s;           /* over which the rates are taken */
	double seconds_to_limit; /* 0 if it is not being approached */
	double growth_bytes_per_s, unexplained_bytes_per_s, tmpfs_bytes_per_s;
};

/* The accounts of one process whose stacks the analysis would like to see. */
struct stack_request {
	uint32_t generation;
	bool is_unexplained, is_major;
	bool accounts[ACCOUNTS];
};

struct report {
	const struct sample *latest;
	enum verdict verdict;
	double observed_s; /* what the verdict and the rates rest on */
	bool is_near_limit;
	const struct death *death; /* or NULL */
	enum cause cause;
	double spike_bytes, spike_s;
	char *waiting_for; /* or NULL */
	GArray *resources; /* the host first */
	GArray *findings;  /* by rate, largest first */
	GPtrArray *notes;
	GArray *wishes;
};

struct report *report__new(const struct sample *latest);
void report__free(struct report *report);
/* gpu is -1 for the host. Returns NULL for a GPU that is not in use. */
const struct resource *report__resource(const struct report *report, int gpu);

#define ANY_RESOURCE (-2)

/* The largest finding that has a site, or else the largest, but no file cache. Or NULL. */
const struct finding *report__culprit(const struct report *report, int gpu);

/* The rate to show: a small leak can be sure while the total is still only noise. */
double resource__bytes_per_s(const struct resource *resource);
/* Whether looking more often for a while could tell more about it. */
bool resource__needs_samples(const struct resource *resource);

/* What one stack of one process has allocated since the attach, and not released. */
struct outstanding {
	int pid, gpu;
	enum space space;
	const struct stack *stack;
	int64_t bytes, count; /* a count of 0 marks an estimate */
};

/* From the probes that stay on; largest first. */
GArray *report__outstanding(const struct report *report);
/* Who holds a GPU's memory, as far as stacks are known; largest first. */
GArray *report__holders(const struct report *report, int gpu);

enum space report__space_of(uint32_t account);

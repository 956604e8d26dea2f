#include "inspect/rank.h"

#define MOST_RANKS (1 << 24)

static int number_in(char **environment, const char *name)
{
	gint64 number;

	return g_ascii_string_to_signed(g_environ_getenv(environment, name) ?: "", 10, 0,
	                                MOST_RANKS, &number, NULL)
	               ? (int)number
	               : -1;
}

/* One launcher often runs inside another, and the innermost counts. */
struct rank_clues rank__find_clues(char **environment)
{
	static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK",
	                                    "PMI_RANK"};
	struct rank_clues clues = {number_in(environment, names[0]),
	                           number_in(environment, "LOCAL_RANK"),
	                           number_in(environment, "NODE_RANK")};

	if (clues.global < 0 && clues.local >= 0 && clues.node >= 0)
		return clues;
	for (size_t i = 1; i < G_N_ELEMENTS(names) && clues.global < 0; i++)
		clues.global = number_in(environment, names[i]);
	/* A batch script has SLURM_PROCID too, but is no step with tasks. */
	if (clues.global < 0 && number_in(environment, "SLURM_STEP_NUM_TASKS") > 1)
		clues.global = number_in(environment, "SLURM_PROCID");
	return (struct rank_clues){clues.global, -1, -1};
}

int rank__of(struct rank_clues clues, int per_node)
{
	int64_t rank = (int64_t)clues.node * per_node + clues.local;

	if (clues.local < 0)
		return clues.global;
	return (per_node || !clues.node) && rank <= MOST_RANKS ? (int)rank : -1;
}

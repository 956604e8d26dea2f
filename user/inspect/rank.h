/* A process's rank in a distributed job, as its launcher has put it in the environment. */
#pragma once

#include "base/base.h"

/* Each is -1 if it is not known. */
struct rank_clues {
	int global;
	int local, node; /* Lightning's own launcher sets only these */
};

#define NO_RANK_CLUES ((struct rank_clues){-1, -1, -1})

struct rank_clues rank__find_clues(char **environment);
/* per_node is the number of ranks on this node, or 0 if that is not known. Returns -1 for none. */
int rank__of(struct rank_clues clues, int per_node);

/* What usually holds a kind of memory, and the usual fix. */
#pragma once

#include "analysis/report.h"
#include "analysis/timeline.h"

#define CLUES 16
/* No stack has this clue: the finding's line has a shared finding too. */
#define CLUE_BESIDE_SHARED (1 << (CLUES - 1))

#define ADVICE_TRAINER_EVALUATION                                                                  \
	"The Trainer gathers every batch's logits for compute_metrics, and copies them all "       \
	"at each step. Reduce them with preprocess_logits_for_metrics, or set "                    \
	"batch_eval_metrics. On a GPU, eval_accumulation_steps moves them to the host."
#define ADVICE_LIGHTNING_PREDICTION                                                                \
	"trainer.predict() keeps what predict_step returns. Pass return_predictions=False, "       \
	"and write each batch with a BasePredictionWriter."

/* clue_shares has, for each bit of enum clue, the part of the finding that shows it. Or NULL. */
const char *advice__for(const struct finding *finding, const double clue_shares[CLUES]);
/* Replaces the advice on free heap memory, where the totals show which allocator keeps it. */
void advice__name_retainers(const struct timeline *timeline, struct report *report);
/* Returns NULL if the walks add nothing to what the stack says. */
const char *advice__from_walks(const struct finding *finding);

#include "analysis/piles.h"

#include <string.h>

#include "analysis/constants.h"
#include "base/text.h"
#include "base/units.h"

void piles__share_out(const struct timeline *timeline, const struct account_tree *tree,
                      GArray *shares)
{
	double piles_per_s = 0, named_per_s = 0, part;

	array_for_each (struct leaf, leaf, tree->leaves)
		piles_per_s += leaf->pile ? leaf->trend.bytes_per_s : 0;
	array_for_each (struct share, share, shares)
		named_per_s += share->account == ACCOUNT_CHILDREN ? share->bytes_per_s : 0;
	if (named_per_s >= (1 - MAJOR_SHARE) * piles_per_s)
		return;
	part = 1 - named_per_s / piles_per_s;
	array_for_each (struct leaf, leaf, tree->leaves)
		if (leaf->pile)
			g_array_append_vals(
				shares,
				&(struct share){leaf, sample__root(timeline->latest),
			                        leaf->pile->stack ? &leaf->pile_usage : NULL,
			                        ACCOUNT_CHILDREN, KIND_LIVE,
			                        part * leaf->trend.bytes_per_s,
			                        .is_estimated = true},
				1);
}

uint64_t piles__cause(const struct command_group *pile)
{
	return pile->stack ? pile->stack->cause : g_str_hash(pile->command);
}

static const char *remedy_for(const char *command)
{
	if (!strcmp(command, "torch_shm_manager"))
		return "With the file_system sharing strategy, each new DataLoader worker starts "
		       "one, and it stays as long as the main process. Set "
		       "persistent_workers=True, or use the file_descriptor strategy.";
	return "They are started faster than they end. Wait for them, close their pool, or reuse "
	       "one.";
}

static void describe(struct finding *finding, const struct command_group *pile)
{
	g_autofree char *command = text__printable(pile->command);

	finding->pile = pile;
	finding->advice = finding->own_advice = g_strdup_printf(
		"Processes pile up: %d run %s, at about %s each. The newest is pid %d. %s",
		pile->count, command, units__bytes((double)pile->bytes / pile->count).text,
		pile->newest_pid, remedy_for(pile->command));
}

void piles__describe(const struct account_tree *tree, struct report *report)
{
	array_for_each (struct leaf, leaf, tree->leaves)
		array_for_each (struct finding, finding, report->findings)
			if (leaf->pile && finding->space == SPACE_PROCESS && !finding->own_advice &&
			    finding->cause == piles__cause(leaf->pile))
				describe(finding, leaf->pile);
}

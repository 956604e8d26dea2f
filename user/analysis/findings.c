#include "analysis/findings.h"

#define RETAINED_ADVICE                                                                            \
	"Small blocks that stay alive lie between freed ones, so the heap can neither be reused "  \
	"nor shrink. Stop keeping them, copy them into one preallocated buffer, or run with "      \
	"MALLOC_MMAP_THRESHOLD_=65536."

struct draft {
	struct finding finding;
	GHashTable *rates; /* struct stack to its bytes per second */
	double heaviest_per_s, largest_share_per_s, whole_per_s;
};

struct findings {
	GHashTable *drafts; /* by kind and cause */
};

static void free_draft(void *pointer)
{
	struct draft *draft = pointer;

	g_array_unref(draft->finding.pids);
	g_hash_table_unref(draft->rates);
	g_free(draft);
}

struct findings *findings__new(void)
{
	struct findings *findings = g_new0(struct findings, 1);

	findings->drafts = g_hash_table_new_full(NULL, NULL, NULL, free_draft);
	return findings;
}

static struct draft *draft_of(struct findings *findings, enum kind kind, const struct stack *stack)
{
	uint64_t key = hash_mix(hash_mix(1, kind), stack ? stack->cause : 0);
	struct draft *draft = g_hash_table_lookup(findings->drafts, GSIZE_TO_POINTER(key));

	if (!draft) {
		draft = g_new0(struct draft, 1);
		draft->finding =
			(struct finding){.id = key >> 32, .kind = kind, .pids = array_of(int)};
		draft->rates = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		g_hash_table_insert(findings->drafts, GSIZE_TO_POINTER(key), draft);
	}
	return draft;
}

static void weigh_stack(struct draft *draft, const struct share *share)
{
	const struct holding *holding = share->holding;
	double *rate = g_hash_table_lookup(draft->rates, holding->stack);

	if (!rate) {
		rate = g_new0(double, 1);
		g_hash_table_insert(draft->rates, (void *)holding->stack, rate);
	}
	*rate += share->bytes_per_s;
	draft->whole_per_s += holding->stack->is_whole ? share->bytes_per_s : 0;
	if (*rate <= draft->heaviest_per_s)
		return;
	draft->heaviest_per_s = *rate;
	draft->finding.stack = holding->stack;
	draft->finding.space = holding->size_class == MAPPED_CLASS ? SPACE_MAPPING : SPACE_HEAP;
	draft->finding.block_bytes = (double)holding->bytes / (double)holding->count;
}

void findings__add(struct findings *findings, enum kind kind, int pid, const struct share *share)
{
	struct draft *draft =
		draft_of(findings, kind, share->holding ? share->holding->stack : NULL);
	struct finding *finding = &draft->finding;

	/* Shares come process by process. */
	if (!finding->pids->len || g_array_index(finding->pids, int, finding->pids->len - 1) != pid)
		g_array_append_val(finding->pids, pid);
	finding->bytes += share->gained_bytes;
	finding->bytes_per_s += share->bytes_per_s;
	finding->is_estimated |= share->is_estimated;
	if (share->bytes_per_s > draft->largest_share_per_s) {
		draft->largest_share_per_s = share->bytes_per_s;
		for (int i = 0; i < SPARK_POINTS; i++)
			finding->spark[i] = share->rise->spark[i];
	}
	if (share->holding)
		weigh_stack(draft, share);
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return COMPARE(b->bytes_per_s, a->bytes_per_s) ?: COMPARE(a->id, b->id);
}

void findings__finish(struct findings *findings, double least_bytes_per_s, struct report *report)
{
	GHashTableIter iterator;
	struct draft *draft;

	g_hash_table_iter_init(&iterator, findings->drafts);
	while (g_hash_table_iter_next(&iterator, NULL, (void **)&draft)) {
		struct finding finding = draft->finding;

		if (finding.bytes_per_s < least_bytes_per_s)
			continue;
		finding.pids = g_array_ref(finding.pids);
		finding.stack_count = g_hash_table_size(draft->rates);
		finding.whole_stack_share = draft->whole_per_s / finding.bytes_per_s;
		finding.advice = finding.kind == KIND_RETAINED ? RETAINED_ADVICE
		                 : finding.stack               ? finding.stack->advice
		                                               : NULL;
		g_array_append_val(report->findings, finding);
	}
	g_array_sort(report->findings, compare_findings);
	g_hash_table_unref(findings->drafts);
	g_free(findings);
}

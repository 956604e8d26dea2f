#include "model/holder.h"

const char *const trait_names[TRAITS] = {
	"graph", "view",  "model", "traceback", "figure",        "tensor", "array",    "shared",
	"hooks", "cache", "queue", "cycles",    "collector-off", "buffer", "unfilled",
};

const char *const role_names[TENSOR_ROLES] = {
	[USE_PARAMETERS] = "parameters",
	[USE_GRADIENTS] = "gradients",
	[USE_OPTIMIZER] = "optimizer_state",
	[USE_GRAPHS] = "graphs",
	[USE_TENSORS] = "other",
};

struct inventory *inventory__new(void)
{
	struct inventory *inventory = g_new0(struct inventory, 1);

	inventory->resources = array_of(struct resource_uses);
	inventory->held = array_of(struct holder);
	return inventory;
}

void inventory__free(struct inventory *inventory)
{
	if (!inventory)
		return;
	g_array_unref(inventory->resources);
	g_array_unref(inventory->held);
	g_free(inventory);
}

int holder__compare_bytes(const void *left, const void *right)
{
	return COMPARE(((const struct holder *)right)->bytes, ((const struct holder *)left)->bytes);
}

int holder_link__compare(const void *left, const void *right)
{
	const struct holder_link *a = left, *b = right;

	return COMPARE(b->share, a->share) ?: COMPARE(a->cause, b->cause);
}

void walk_gaps__explain(uint32_t gaps, GPtrArray *notes)
{
	static const struct {
		enum walk_gap gap;
		const char *text;
	} sentences[] = {
		{GAP_BUDGET, "There are more objects than one walk may read, so some holders are "
	                     "missing or too small."},
		{GAP_TENSOR_LAYOUT,
	         "This build of PyTorch lays tensors out in a way that could not be "
	         "confirmed, so their memory is not counted as theirs."},
		{GAP_NO_INTERPRETER,
	         "Python's modules were not found, so no holders are known. It may "
	         "be starting or ending."},
		{GAP_NO_ROOM,
	         "No objects were read, because memtrace has too little room under its own "
	         "memory limit. Run it outside the job's cgroup."},
	};

	for (size_t i = 0; i < G_N_ELEMENTS(sentences); i++)
		if (gaps & sentences[i].gap)
			g_ptr_array_add(notes, (void *)sentences[i].text);
}

struct resource_uses resource_uses__find(const GArray *resources, int gpu)
{
	array_for_each (struct resource_uses, uses, resources)
		if (uses->gpu == gpu)
			return *uses;
	return (struct resource_uses){.gpu = gpu};
}

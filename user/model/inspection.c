#include "model/inspection.h"

const char *const host_part_names[HOST_PARTS] = {
	[PART_TENSORS] = "tensors",       [PART_ARRAYS] = "arrays",
	[PART_OBJECTS] = "other_objects", [PART_NATIVE] = "native_heap",
	[PART_FREE_HEAP] = "free_heap",   [PART_SHARED] = "shared",
};

struct inspection *inspection__new(void)
{
	struct inspection *inspection = g_new0(struct inspection, 1);

	inspection->inventory = inventory__new();
	inspection->children = array_of(int);
	return inspection;
}

void inspection__free(struct inspection *inspection)
{
	if (!inspection)
		return;
	g_array_unref(inspection->children);
	inventory__free(inspection->inventory);
	g_free(inspection);
}

int64_t inspection__host_bytes(const struct inspection *inspection)
{
	int64_t bytes = 0;

	for (enum host_part part = 0; part < HOST_PARTS; part++)
		bytes += inspection->parts[part];
	return bytes;
}

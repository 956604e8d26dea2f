#include "model/inspection.h"

const char *const host_part_names[HOST_PARTS] = {
	[PART_TENSORS] = "tensors",       [PART_ARRAYS] = "arrays",
	[PART_OBJECTS] = "other_objects", [PART_NATIVE] = "native_heap",
	[PART_FREE_HEAP] = "free_heap",   [PART_SHARED] = "shared",
};

/* The surer parts take their share of the kernel's count first. What is left is native. */
void host_parts__divide(int64_t anonymous_bytes, struct resource_uses host,
                        const struct heap_counts *heap, int64_t parts[HOST_PARTS])
{
	static const enum host_part order[] = {PART_TENSORS, PART_ARRAYS, PART_OBJECTS,
	                                       PART_FREE_HEAP};
	int64_t left = MAX(anonymous_bytes, 0);

	parts[PART_TENSORS] = 0;
	for (enum use use = 0; use < TENSOR_ROLES; use++)
		parts[PART_TENSORS] += host.bytes[use] - host.shared_bytes[use];
	parts[PART_ARRAYS] = host.bytes[USE_ARRAYS] - host.shared_bytes[USE_ARRAYS];
	/* The census also counts the small objects that the walk leaves out, such as code. */
	parts[PART_OBJECTS] =
		MAX(heap->python_bytes, host.bytes[USE_OBJECTS]) + host.bytes[USE_LARGE_OBJECTS];
	parts[PART_FREE_HEAP] = heap->free_bytes;
	for (size_t i = 0; i < G_N_ELEMENTS(order); i++) {
		parts[order[i]] = CLAMP(parts[order[i]], 0, left);
		left -= parts[order[i]];
	}
	parts[PART_NATIVE] = left;
}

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

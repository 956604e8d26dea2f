#include "inspect/python/ndarray.h"

#define MAX_DIMS   64
#define OWNS_DATA  4
#define DTYPE_TYPE 16
#define DTYPE_KIND 24
#define MAX_BYTES  (1ULL << 44)

struct raw_array {
	uint64_t references, type, data;
	uint32_t dim_count, padding;
	uint64_t dims, strides, base, dtype;
	uint32_t flags;
};

bool ndarray__read(struct python *python, uint64_t address, struct ndarray *array)
{
	uint64_t dims[MAX_DIMS], strides[MAX_DIMS], count = 1, item_bytes = 0;
	const struct type *scalar;
	struct raw_array raw;

	if (!memory__read(python->memory, address, &raw, sizeof(raw)) || raw.dim_count > MAX_DIMS ||
	    !memory__read(python->memory, raw.dims, dims, 8ULL * raw.dim_count) ||
	    !memory__read(python->memory, raw.strides, strides, 8ULL * raw.dim_count) ||
	    !(scalar = types__at(python, python__word(python, raw.dtype + DTYPE_TYPE))))
		return false;
	*array = (struct ndarray){
		.data = raw.data,
		.base = raw.base,
		.owns_data = raw.flags & OWNS_DATA,
		.has_objects = memory__u8(python->memory, raw.dtype + DTYPE_KIND) == 'O',
		.example = {.gpu = HOLDER_HOST, .dim_count = raw.dim_count},
	};
	g_strlcpy(array->example.dtype, scalar->name, sizeof(array->example.dtype));
	/* The item size moved in NumPy 2. The strides give it too, for an array that is dense. */
	for (size_t i = 0; i < raw.dim_count; i++) {
		uint64_t stride = strides[i] >> 63 ? -strides[i] : strides[i];

		count *= dims[i];
		if (stride && (!item_bytes || stride < item_bytes))
			item_bytes = stride;
		array->span_bytes += (dims[i] - 1) * stride;
		if (i < EXAMPLE_DIMS)
			array->example.dims[i] = dims[i];
	}
	array->span_bytes = count ? array->span_bytes + item_bytes : 0;
	/* The least stride of a column is a whole row, and not an item. */
	array->example.bytes =
		count * (array->owns_data ? item_bytes : MIN(item_bytes, scalar->basic_bytes - 16));
	return array->span_bytes < MAX_BYTES;
}

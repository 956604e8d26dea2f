/* Works out how many bytes a CUDA call asks for. The driver's own padding cannot be known. */
#pragma once

#include "call.bpf.h"

#define MAX_MIP_LEVELS 17
#define ARRAY_LAYERED  1
#define ARRAY_CUBEMAP  4

struct array {
	__u64 width, height, depth;
	__u32 format, channels, flags;
};

static __always_inline __u64 at_least_one(__u64 count)
{
	return count | (((count - 1) & ~count) >> 63);
}

/* A cudaChannelFormatDesc starts with the bits of four channels. */
static __always_inline __u64 runtime_element_bytes(__u64 descriptor)
{
	__u32 bits[4] = {};

	bpf_probe_read_user(bits, sizeof(bits), (void *)descriptor);
	return (bits[0] + bits[1] + bits[2] + bits[3]) / 8;
}

/* The compressed and planar formats count as one byte a channel. */
static __always_inline __u64 driver_element_bytes(const struct array *array)
{
	switch (array->format) {
	case 0x02:
	case 0x09:
	case 0x10:
		return 2 * array->channels;
	case 0x03:
	case 0x0a:
	case 0x20:
		return 4 * array->channels;
	default:
		return array->channels;
	}
}

__noinline __u64 array_elements(const struct array *array, __u32 levels)
{
	__u64 elements = 0, halves_depth;

	if (!array)
		return 0;
	halves_depth = !(array->flags & (ARRAY_LAYERED | ARRAY_CUBEMAP));
	for (__u32 level = 0; level < MAX_MIP_LEVELS; level++) {
		__u64 depth = array->depth >> (level * halves_depth);

		/* The driver clamps the levels to those that have an element. */
		if (level && (level >= levels ||
		              !((array->width | array->height) >> level | depth * halves_depth)))
			break;
		elements += at_least_one(array->width >> level) *
		            at_least_one(array->height >> level) * at_least_one(depth);
	}
	return elements;
}

/* For the pitched calls it returns the rows; their pitch is known only at the return. */
__noinline __u64 cuda_request_size(__u64 cookie, const struct hit *hit)
{
	__u8 shape = SPEC(cookie)->shape;
	struct array array = {};

	if (!hit)
		return 0;
	/* A cudaExtent is passed by value, so it lies on the stack. */
	if (shape == SHAPE_PITCH_3D || shape == SHAPE_ARRAY_3D || shape == SHAPE_MIPMAP)
		bpf_probe_read_user(&array, 3 * sizeof(__u64), (void *)hit->caller.sp);
	switch (shape) {
	case SHAPE_BYTES:
		return hit->second;
	case SHAPE_PITCH:
		return hit->fourth;
	case SHAPE_PITCH_3D:
		return array.height * array.depth;
	case SHAPE_ARRAY:
		return runtime_element_bytes(hit->second) * hit->third * at_least_one(hit->fourth);
	case SHAPE_ARRAY_3D:
		return runtime_element_bytes(hit->second) * array_elements(&array, 1);
	case SHAPE_MIPMAP:
		array.flags = hit->fourth;
		return runtime_element_bytes(hit->second) * array_elements(&array, hit->third);
	case SHAPE_DRIVER_ARRAY:
		bpf_probe_read_user(&array, 2 * sizeof(__u64), (void *)hit->second);
		bpf_probe_read_user(&array.format, 2 * sizeof(__u32), (void *)hit->second + 16);
		return driver_element_bytes(&array) * array_elements(&array, 1);
	default:
		bpf_probe_read_user(&array, 3 * sizeof(__u64) + 3 * sizeof(__u32),
		                    (void *)hit->second);
		return driver_element_bytes(&array) *
		       array_elements(&array, shape == SHAPE_DRIVER_MIPMAP ? hit->third : 1);
	}
}

/* Reads fields of JSON that may be missing or of any type. */
#pragma once

#include <jansson.h>
#include <math.h>

/* NULL unless it is a string. */
static inline const char *json__text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

/* 0 unless it is a number. Sums of them still fit an integer. */
static inline double json__bounded(const json_t *number)
{
	return fmax(fmin(json_number_value(number), 0x1p50), -0x1p50);
}

static inline double json__number(const json_t *object, const char *key)
{
	return json__bounded(json_object_get(object, key));
}

/* NULL unless it is an object. */
static inline json_t *json__object(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return json_is_object(value) ? value : NULL;
}

/* A library to load after the attach. */
#include "program.h"

SITE void *plugin_keep(size_t bytes)
{

	return used(malloc(bytes)); /* culprit */
}

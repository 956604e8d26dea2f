/* CPython's line tables, in each format. */
#include "fuzz.h"

#include "symbols/line_table.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	int32_t head[2];

	if (bytes < sizeof(head))
		return 0;
	memcpy(head, data, sizeof(head));
	for (enum line_format format = LINES_3_8; format <= LINES_3_11; format++)
		g_assert_true(line_table__line(format, data + sizeof(head), bytes - sizeof(head),
		                               head[0], head[1]) >= 0);
	return 0;
}

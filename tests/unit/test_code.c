/* Machine code and CPython's line tables. */
#include "unit.h"

#include "probe/placement.h"
#include "stack/line_table.h"

#define ENDBR64 "\xf3\x0f\x1e\xfa"

#define check_placement(code, expected_offset, emulated)                                           \
	do {                                                                                       \
		struct placement chosen =                                                          \
			placement__choose((const uint8_t *)(code), sizeof(code) - 1);              \
		assert_int_equal(chosen.offset, expected_offset);                                  \
		assert_int_equal(chosen.is_emulated, emulated);                                    \
	} while (0)

TEST(a_probe_moves_to_an_emulated_instruction)
{
	check_placement("\x55\xc3", 0, true);                             /* push rbp */
	check_placement(ENDBR64 "\x41\x54\xc3", 4, true);                 /* push r12 */
	check_placement(ENDBR64 "\x48\x85\xff\x74\x01\x55\xc3", 7, true); /* test rdi; je */
}

TEST(a_probe_stays_at_the_entry_if_moving_would_lie)
{
	check_placement("\x48\x89\xf7\x55\xc3", 0, false);     /* mov rdi, rsi */
	check_placement("\x48\x83\xec\x08\x55\xc3", 0, false); /* sub rsp, 8 */
	check_placement(ENDBR64 "\x55\x5d\xeb\xfc", 0, false); /* a loop back to the push */
	check_placement("", 0, false);
}

/* Entries of 1 to 8 instructions, each with a step in the line, written in all three formats. */
TEST(line_tables_give_back_what_was_encoded)
{
	for (int round = 0; round < 300; round++) {
		uint8_t old[64] = {0}, middle[64], new[96];
		int lines[256], count = 0, line = 5000;
		size_t bytes = 0, entries = g_random_int_range(1, 30);

		for (size_t i = 0; i < entries; i++) {
			int length = g_random_int_range(1, 9), step = g_random_int_range(-127, 128);
			int varint = abs(step) << 1 | (step < 0);

			old[2 * i + 1] = middle[2 * i + 1] = step;
			old[2 * i + 2] = middle[2 * i] = 2 * length;
			new[bytes++] = 128 | 13 << 3 | (length - 1);
			new[bytes++] = 64 | (varint & 63);
			new[bytes++] = varint >> 6;
			for (line += step; length--;)
				lines[count++] = line;
		}
		for (int i = 0; i < count; i++) {
			assert_int_equal(line_table__line(LINES_3_8, old, 2 * entries, 5000, 2 * i),
			                 lines[i]);
			assert_int_equal(line_table__line(LINES_3_10, middle, 2 * entries, 5000, i),
			                 lines[i]);
			assert_int_equal(line_table__line(LINES_3_11, new, bytes, 5000, 2 * i),
			                 lines[i]);
		}
		assert_int_equal(line_table__line(LINES_3_11, new, bytes, 5000, 2 * count), 0);
	}
}

TEST(garbage_gives_no_negative_line)
{
	for (int round = 0; round < 20000; round++) {
		g_autofree char *table = random_text("\x01\x7f\x80\xe8\xf0\xf8\xff\x41", 24);

		assert_true(line_table__line(round % 3, (uint8_t *)table, strlen(table),
		                             (int)g_random_int(),
		                             g_random_int_range(-5, 300)) >= 0);
	}
}

RUN_TESTS(CASE(a_probe_moves_to_an_emulated_instruction),
          CASE(a_probe_stays_at_the_entry_if_moving_would_lie),
          CASE(line_tables_give_back_what_was_encoded), CASE(garbage_gives_no_negative_line))

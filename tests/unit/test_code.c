/* Machine code and CPython's line tables. */
#include "unit.h"

#include "probe/arch/x86/placement.h"
#include "symbols/arch/x86/cfi.h"
#include "symbols/arch/x86/inference.h"
#include "symbols/line_table.h"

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

/* The rule at the last byte. */
#define infer(code) inference__rule((const uint8_t *)(code), sizeof(code) - 1, sizeof(code) - 2)

#define check_rule(code, cfa_base, cfa_offset, bx_offset)                                          \
	do {                                                                                       \
		struct unwind_rule rule = infer(code);                                             \
		assert_int_equal(rule.status, UNWIND_MORE);                                        \
		assert_int_equal(rule.cfa.base, cfa_base);                                         \
		assert_int_equal(rule.cfa.offset, cfa_offset);                                     \
		assert_int_equal(rule.bx.offset, bx_offset);                                       \
	} while (0)

#define PUSH_BX    "\x53"
#define SET_FRAME  "\x55\x48\x89\xe5"
#define SUB_SP_64  "\x48\x83\xec\x40"
#define ALIGN_SP   "\x48\x83\xe4\xc0"
#define SAVE_BX    "\x48\x89\x5c\x24\x08" /* at 8(%rsp) */
#define ZERO_BX    "\x31\xdb"
#define SKIP_ONE   "\x74\x01"
#define VPTERNLOGD "\x62\xf3\x7d\x48\x25\x44\x24\x01\xff"
#define NOP        "\x90"

TEST(a_rule_is_inferred_from_the_instructions)
{
	check_rule(NOP, UNWIND_SP, 8, 0);
	check_rule(PUSH_BX SUB_SP_64 VPTERNLOGD NOP, UNWIND_SP, 80, -16);
	check_rule(SUB_SP_64 SAVE_BX ZERO_BX NOP, UNWIND_SP, 72, -64);
	check_rule(SET_FRAME PUSH_BX ALIGN_SP NOP, UNWIND_BP, 16, -24);
	assert_int_equal(infer(ALIGN_SP NOP).status, UNWIND_CUT);
	assert_int_equal(infer(ZERO_BX NOP).status, UNWIND_CUT);
	assert_int_equal(infer(SKIP_ONE PUSH_BX NOP).status, UNWIND_CUT);
	assert_int_equal(infer("\xc3" NOP).status, UNWIND_CUT);
}

TEST(inferred_rules_agree_with_the_compilers)
{
	uint64_t inside = (uintptr_t)cfi__rule, file_offset;
	struct modules *modules = modules__new();
	const struct region *text;
	struct process *process;
	struct module *own;
	struct error error;
	struct maps *maps;
	int tried = 0, agreed = 0;

	assert_int_equal(process__open(getpid(), &process, &error), 0);
	maps = maps__read(process);
	text = maps__find(maps, inside);
	own = modules__open(modules, process, text);
	while (tried < 1000) {
		uint64_t address = text->start - module__bias(own, text) +
		                   g_random_int_range(0, (int)(text->end - text->start));
		struct unwind_rule given, inferred;
		struct symbol function;
		const char *name = module__function_at(own, address, &function);
		size_t bytes;

		if (!name || strstr(name, ".cold") || !strcmp(name, "_start"))
			continue;
		tried++;
		given = cfi__rule(own, address);
		inferred =
			inference__rule(module__code(own, function.address, &file_offset, &bytes),
		                        function.bytes, address - function.address);
		if (given.status != UNWIND_MORE || inferred.status != UNWIND_MORE ||
		    given.cfa.base != inferred.cfa.base)
			continue;
		assert_int_equal(inferred.cfa.offset, given.cfa.offset);
		agreed++;
	}
	assert_true(agreed > tried / 2);
	maps__free(maps);
	modules__free(modules);
	process__free(process);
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
          CASE(a_rule_is_inferred_from_the_instructions),
          CASE(inferred_rules_agree_with_the_compilers),
          CASE(line_tables_give_back_what_was_encoded), CASE(garbage_gives_no_negative_line))

#include "probe/arch/x86/exits.h"

#include <capstone/capstone.h>

#include "symbols/arch/x86/cfi.h"

#define MAX_INSTRUCTIONS 20000
#define MAX_EXITS        24

struct search {
	struct module *module;
	csh capstone;
	cs_insn *instruction;
	GHashTable *seen;
	GArray *pending, *exits;
};

/* A breakpoint in the middle of an instruction would corrupt it, so the unwind table must agree. */
static bool has_bare_frame(struct module *module, uint64_t address)
{
	struct unwind_rule rule = cfi__rule(module, address);

	return rule.status == UNWIND_MORE && rule.cfa.base == UNWIND_SP && rule.cfa.offset == 8;
}

static void follow(struct search *search, uint64_t address)
{
	const cs_insn *instruction = search->instruction;
	const cs_x86_op *target = &instruction->detail->x86.operands[0];
	uint64_t file_offset;
	size_t bytes;
	const uint8_t *code = module__code(search->module, address, &file_offset, &bytes);

	while (code && g_hash_table_size(search->seen) < MAX_INSTRUCTIONS &&
	       g_hash_table_add(search->seen, GSIZE_TO_POINTER(address)) &&
	       cs_disasm_iter(search->capstone, &code, &bytes, &address, search->instruction)) {
		if (instruction->id == X86_INS_RET && search->exits->len < MAX_EXITS &&
		    has_bare_frame(search->module, instruction->address))
			g_array_append_val(search->exits, instruction->address);
		if (cs_insn_group(search->capstone, instruction, X86_GRP_JUMP) &&
		    target->type == X86_OP_IMM)
			g_array_append_val(search->pending, target->imm);
		if (instruction->id == X86_INS_RET || instruction->id == X86_INS_JMP ||
		    instruction->id == X86_INS_UD2 || instruction->id == X86_INS_INT3)
			return;
		/* After a call that never returns comes padding, or the next function. */
		if (instruction->id == X86_INS_CALL &&
		    (cfi__rule(search->module, address).status != UNWIND_MORE ||
		     has_bare_frame(search->module, address)))
			return;
	}
}

GArray *exits__find(struct module *module, uint64_t entry)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) pending = array_of(uint64_t);
	struct search search = {
		.module = module, .seen = seen, .pending = pending, .exits = array_of(uint64_t)};

	if (cs_open(CS_ARCH_X86, CS_MODE_64, &search.capstone) != CS_ERR_OK)
		return search.exits;
	cs_option(search.capstone, CS_OPT_DETAIL, CS_OPT_ON);
	search.instruction = cs_malloc(search.capstone);
	g_array_append_val(pending, entry);
	for (size_t i = 0; i < pending->len; i++)
		follow(&search, g_array_index(pending, uint64_t, i));
	cs_free(search.instruction, 1);
	cs_close(&search.capstone);
	return search.exits;
}

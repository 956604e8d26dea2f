#include "probe/arch/x86/placement.h"

#include <capstone/capstone.h>
#include <string.h>

#define MAX_FUNCTION_BYTES 16384
#define MAX_SKIPPED        8

/* As in arch/x86/kernel/uprobes.c, less the nops, which older kernels emulate only in part. */
static bool is_emulated(const cs_insn *instruction)
{
	const uint8_t *bytes = instruction->bytes;

	if (bytes[0] == 0x41)
		return instruction->size == 2 && (bytes[1] & 0xf8) == 0x50; /* push r8 to r15 */
	if (bytes[0] == 0x0f)
		return (bytes[1] & 0xf0) == 0x80; /* jcc */
	return (bytes[0] & 0xf8) == 0x50 || (bytes[0] & 0xf0) == 0x70 || bytes[0] == 0xe8 ||
	       bytes[0] == 0xe9 || bytes[0] == 0xeb;
}

static bool is_scratch(unsigned reg)
{
	return reg == X86_REG_RAX || reg == X86_REG_EAX || reg == X86_REG_R10 ||
	       reg == X86_REG_R10D || reg == X86_REG_R11 || reg == X86_REG_R11D;
}

/* A short list of what is known to be harmless is safer than asking what an instruction writes. */
static bool can_pass(const cs_insn *instruction)
{
	const cs_x86_op *first = &instruction->detail->x86.operands[0];

	switch (instruction->id) {
	case X86_INS_ENDBR64:
	case X86_INS_NOP:
	case X86_INS_CMP:
	case X86_INS_TEST:
		return true;
	case X86_INS_MOV:
	case X86_INS_LEA:
	case X86_INS_XOR:
		return first->type == X86_OP_REG && is_scratch(first->reg);
	default:
		return false;
	}
}

static bool is_jumped_into(csh capstone, const cs_insn *instructions, size_t count, size_t offset)
{
	for (const cs_insn *jump = instructions; jump < instructions + count; jump++) {
		const cs_x86_op *target = &jump->detail->x86.operands[0];

		if (cs_insn_group(capstone, jump, X86_GRP_JUMP) && target->type == X86_OP_IMM &&
		    target->imm > 0 && (size_t)target->imm <= offset)
			return true;
	}
	return false;
}

struct placement placement__choose(const uint8_t *code, size_t bytes)
{
	struct placement placement = {0};
	cs_insn *instructions = NULL;
	size_t count, at = 0;
	csh capstone;

	if (cs_open(CS_ARCH_X86, CS_MODE_64, &capstone) != CS_ERR_OK)
		return placement;
	cs_option(capstone, CS_OPT_DETAIL, CS_OPT_ON);
	count = cs_disasm(capstone, code, MIN(bytes, MAX_FUNCTION_BYTES), 0, 0, &instructions);
	while (at < MIN(count, MAX_SKIPPED) && can_pass(&instructions[at]))
		at++;
	if (at < count && is_emulated(&instructions[at]) &&
	    !is_jumped_into(capstone, instructions, count, instructions[at].address))
		placement = (struct placement){instructions[at].address, true};
	cs_free(instructions, count);
	cs_close(&capstone);
	return placement;
}

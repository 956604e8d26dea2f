#include "symbols/arch/x86/inference.h"

#include <capstone/capstone.h>
#include <string.h>

#define MAX_FUNCTION_BYTES (128 << 10)
#define MAX_FRAME_BYTES    (1 << 24)

/* Where each thing is before an instruction, as an offset from the CFA, or one of the two below. */
enum {
	SP,
	BP, /* while it is a frame pointer */
	SAVED_BP,
	SAVED_BX,
	THINGS
};

#define IN_REGISTER 0
#define UNKNOWN     INT32_MIN

struct state {
	int32_t at[THINGS];
};

struct walk {
	csh capstone;
	size_t bytes;
	GHashTable *states; /* by offset */
	GArray *pending;    /* offsets */
};

static int32_t moved(int32_t place, int64_t by)
{
	return place == UNKNOWN || by < -MAX_FRAME_BYTES - place || by >= -place
	               ? UNKNOWN
	               : (int32_t)(place + by);
}

static bool is_register(const cs_x86_op *operand, x86_reg reg)
{
	return operand->type == X86_OP_REG && operand->reg == reg;
}

/* The place in the frame that a register holds, or that a memory operand names. */
static int32_t place_of(const struct state *state, const cs_x86_op *operand)
{
	bool is_memory = operand->type == X86_OP_MEM && !operand->mem.index;
	x86_reg base = is_memory                     ? operand->mem.base
	               : operand->type == X86_OP_REG ? operand->reg
	                                             : 0;

	if (base != X86_REG_RSP && base != X86_REG_RBP)
		return UNKNOWN;
	return moved(state->at[base == X86_REG_RSP ? SP : BP], is_memory ? operand->mem.disp : 0);
}

static int32_t *saved(struct state *state, const cs_x86_op *operand)
{
	return is_register(operand, X86_REG_RBP)   ? &state->at[SAVED_BP]
	       : is_register(operand, X86_REG_RBX) ? &state->at[SAVED_BX]
	                                           : NULL;
}

static void store(struct state *state, const cs_x86_op *operand, int32_t place)
{
	int32_t *slot = saved(state, operand);

	if (slot && *slot == IN_REGISTER && place != UNKNOWN)
		*slot = place;
}

static void load(const struct state *before, struct state *after, const cs_x86_op *operand,
                 int32_t place)
{
	int32_t *slot = saved(after, operand);

	if (slot && place != UNKNOWN && before->at[slot - after->at] == place)
		*slot = IN_REGISTER;
}

static void overwrite(struct state *state, unsigned reg)
{
	bool is_bp =
		reg == X86_REG_RBP || reg == X86_REG_EBP || reg == X86_REG_BP || reg == X86_REG_BPL;
	bool is_bx = reg == X86_REG_RBX || reg == X86_REG_EBX || reg == X86_REG_BX ||
	             reg == X86_REG_BL || reg == X86_REG_BH;
	int32_t *slot = &state->at[is_bp ? SAVED_BP : SAVED_BX];

	if (reg == X86_REG_RSP || reg == X86_REG_ESP)
		state->at[SP] = UNKNOWN;
	if (is_bp)
		state->at[BP] = UNKNOWN;
	if ((is_bp || is_bx) && *slot == IN_REGISTER)
		*slot = UNKNOWN;
}

static void set_pointer(struct state *state, const cs_x86_op *operand, int32_t place)
{
	if (is_register(operand, X86_REG_RSP))
		state->at[SP] = place;
	else if (is_register(operand, X86_REG_RBP))
		state->at[BP] = place;
}

/* Whatever it writes is unknown afterwards, unless it is one of the usual ways to make a frame. */
static struct state execute(csh capstone, const cs_insn *instruction, const struct state *before)
{
	static const cs_x86_op bp = {.type = X86_OP_REG, .reg = X86_REG_RBP};
	const cs_x86_op *to = instruction->detail->x86.operands, *from = to + 1;
	uint8_t read_count, written_count = 0;
	struct state after = *before;
	cs_regs read, written;

	cs_regs_access(capstone, instruction, read, &read_count, written, &written_count);
	for (size_t i = 0; i < written_count; i++)
		overwrite(&after, written[i]);
	switch (instruction->id) {
	case X86_INS_CALL:
		after.at[SP] = before->at[SP];
		break;
	case X86_INS_PUSH:
		after.at[SP] = moved(before->at[SP], -8);
		store(&after, to, after.at[SP]);
		break;
	case X86_INS_POP:
		after.at[SP] = is_register(to, X86_REG_RSP) ? UNKNOWN : moved(before->at[SP], 8);
		load(before, &after, to, before->at[SP]);
		break;
	case X86_INS_LEAVE:
		after.at[SP] = moved(before->at[BP], 8);
		load(before, &after, &bp, before->at[BP]);
		break;
	case X86_INS_ADD:
	case X86_INS_SUB:
		if (from->type == X86_OP_IMM)
			set_pointer(&after, to,
			            moved(place_of(before, to),
			                  instruction->id == X86_INS_ADD ? from->imm : -from->imm));
		break;
	case X86_INS_LEA:
		set_pointer(&after, to, place_of(before, from));
		break;
	case X86_INS_MOV:
		if (to->type == X86_OP_MEM)
			store(&after, from, place_of(before, to));
		else if (from->type == X86_OP_MEM)
			load(before, &after, to, place_of(before, from));
		else
			set_pointer(&after, to, place_of(before, from));
		break;
	default:
		break;
	}
	return after;
}

/* The length of a VEX or EVEX instruction, or 0. Capstone 4 lacks many, and none makes a frame. */
static size_t vector_bytes(const uint8_t *code, size_t bytes)
{
	size_t at = code[0] == 0x62 ? 4 : code[0] == 0xc4 ? 3 : code[0] == 0xc5 ? 2 : 0;
	unsigned map, opcode, mode, base;

	if (!at || at + 3 > bytes)
		return 0;
	map = code[0] == 0xc5 ? 1 : code[1] & 7;
	opcode = code[at++];
	mode = code[at] >> 6;
	base = code[at++] & 7;
	if (mode != 3 && base == 4)
		base = code[at++] & 7;
	at += mode == 1 ? 1 : mode == 2 || (!mode && base == 5) ? 4 : 0;
	return at + (map == 3 || (map == 1 && ((opcode & 0xfc) == 0x70 || opcode == 0xc2 ||
	                                       (opcode >= 0xc4 && opcode <= 0xc6))));
}

/* What two paths disagree on is unknown, so each instruction is visited a few times at most. */
static void reach(struct walk *walk, uint64_t offset, const struct state *state)
{
	struct state *known = g_hash_table_lookup(walk->states, GSIZE_TO_POINTER(offset));
	bool is_news = !known;

	if (offset >= walk->bytes)
		return;
	if (!known)
		g_hash_table_insert(walk->states, GSIZE_TO_POINTER(offset),
		                    g_memdup2(state, sizeof(*state)));
	for (size_t i = 0; known && i < THINGS; i++) {
		is_news |= known->at[i] != state->at[i] && known->at[i] != UNKNOWN;
		known->at[i] = known->at[i] == state->at[i] ? known->at[i] : UNKNOWN;
	}
	if (is_news)
		g_array_append_val(walk->pending, offset);
}

/* Returns the instruction's length, or 0. */
static size_t visit(struct walk *walk, const uint8_t *code, uint64_t offset, cs_insn *instruction)
{
	struct state state =
		*(struct state *)g_hash_table_lookup(walk->states, GSIZE_TO_POINTER(offset));
	const cs_x86_op *target = instruction->detail->x86.operands;
	size_t left = walk->bytes - offset, length;
	const uint8_t *next = code + offset;
	uint64_t address = offset;

	if (!cs_disasm_iter(walk->capstone, &next, &left, &address, instruction)) {
		length = vector_bytes(code + offset, walk->bytes - offset);
		reach(walk, offset + length, &state);
		return length;
	}
	state = execute(walk->capstone, instruction, &state);
	if (cs_insn_group(walk->capstone, instruction, X86_GRP_JUMP) && target->type == X86_OP_IMM)
		reach(walk, target->imm, &state);
	if (instruction->id != X86_INS_JMP && instruction->id != X86_INS_RET &&
	    instruction->id != X86_INS_UD2 && instruction->id != X86_INS_HLT)
		reach(walk, address, &state);
	return instruction->size;
}

static struct unwind_value saved_at(int32_t place)
{
	return place == IN_REGISTER ? (struct unwind_value){0}
	                            : (struct unwind_value){place, UNWIND_CFA, true};
}

static struct unwind_rule rule_of(const struct state *state)
{
	bool has_sp = state && state->at[SP] != UNKNOWN;

	if (!state || (!has_sp && state->at[BP] == UNKNOWN) || state->at[SAVED_BP] == UNKNOWN ||
	    state->at[SAVED_BX] == UNKNOWN)
		return (struct unwind_rule){.status = UNWIND_CUT};
	return (struct unwind_rule){
		.cfa = {-state->at[has_sp ? SP : BP], has_sp ? UNWIND_SP : UNWIND_BP, false},
		.ra = saved_at(-8),
		.bp = saved_at(state->at[SAVED_BP]),
		.bx = saved_at(state->at[SAVED_BX]),
	};
}

struct unwind_rule inference__rule(const uint8_t *code, size_t bytes, size_t offset)
{
	g_autoptr(GHashTable) states = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GArray) pending = array_of(uint64_t);
	struct walk walk = {0, bytes, states, pending};
	const struct state *found = NULL;
	cs_insn *instruction;

	if (bytes > MAX_FUNCTION_BYTES || cs_open(CS_ARCH_X86, CS_MODE_64, &walk.capstone))
		return rule_of(NULL);
	cs_option(walk.capstone, CS_OPT_DETAIL, CS_OPT_ON);
	instruction = cs_malloc(walk.capstone);
	reach(&walk, 0, &(struct state){{[SP] = -8, [BP] = UNKNOWN}});
	while (pending->len) {
		uint64_t at = g_array_index(pending, uint64_t, pending->len - 1);

		g_array_set_size(pending, pending->len - 1);
		if (offset - at < visit(&walk, code, at, instruction))
			found = g_hash_table_lookup(states, GSIZE_TO_POINTER(at));
	}
	cs_free(instruction, 1);
	cs_close(&walk.capstone);
	return rule_of(found);
}

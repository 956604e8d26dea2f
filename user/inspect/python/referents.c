#include "inspect/python/referents.h"

#define MAX_VARIABLES  512
#define MAX_STACK      64
#define MAX_BODY_WORDS 128
#define CELL_CONTENT   16
#define MANAGED_DICT   (-24)
#define MANAGED_VALUES (-32) /* 3.11 only */
#define VALUES_VALID   3

static void visit(const struct referent_visitor *visitor, enum edge edge, uint64_t name,
                  uint64_t address)
{
	if (memory__is_pointer(address))
		visitor->visit(visitor->context, edge, name, address);
}

/* Since 3.14 the low bits of a frame's slot are a tag: 1 for a borrowed object, 3 for an int. */
static uint64_t frame_slot(struct python *python, uint64_t address)
{
	return python__word(python, address) & ~1ULL;
}

uint64_t referents__frame_code(struct python *python, uint64_t frame)
{
	struct object code;

	return object__read_as(python, frame_slot(python, frame + python->layout->frame_code),
	                       FORM_CODE, &code)
	               ? code.address
	               : 0;
}

/* Returns the number of its variables. */
static uint64_t visit_variables(struct python *python, uint64_t frame,
                                const struct referent_visitor *visitor)
{
	const struct object_layout *layout = python->layout;
	const int name_fields[] = {layout->code_local_names, layout->code_cell_names,
	                           layout->code_free_names};
	uint64_t code = referents__frame_code(python, frame), slot = 0, arguments;

	if (!code)
		return 0;
	arguments = (uint64_t)memory__u32(python->memory, code + layout->code_arguments) +
	            memory__u32(python->memory, code + layout->code_keyword_arguments);
	for (size_t i = 0; i < G_N_ELEMENTS(name_fields) && name_fields[i]; i++) {
		uint64_t names = python__word(python, code + name_fields[i]),
			 count = MIN(tuple__length(python, names), MAX_VARIABLES);

		for (uint64_t j = 0; j < count; j++, slot++)
			visit(visitor, slot < arguments ? EDGE_ARGUMENT : EDGE_LOCAL,
			      python__word(python, names + layout->tuple_items + 8 * j),
			      frame_slot(python, frame + layout->frame_locals + 8 * slot));
	}
	return slot;
}

void referents__of_frame(struct python *python, uint64_t frame,
                         const struct referent_visitor *visitor)
{
	visit_variables(python, frame, visitor);
}

/* Only a frame that is not running has its stack's top saved. What a coroutine awaits is there. */
static void visit_stopped_frame(struct python *python, uint64_t frame,
                                const struct referent_visitor *visitor)
{
	const struct object_layout *layout = python->layout;
	uint64_t locals = frame + layout->frame_locals, field = frame + layout->frame_stack_top,
		 variables = visit_variables(python, frame, visitor), top;

	if (layout->minor == 10)
		top = variables + memory__u32(python->memory, field);
	else if (layout->minor > 10 && layout->minor < 14)
		top = memory__u32(python->memory, field);
	else
		top = (python__word(python, field) - locals) / 8;
	for (uint64_t slot = variables; slot < top && top <= variables + MAX_STACK; slot++)
		visit(visitor, EDGE_UNNAMED, 0, frame_slot(python, locals + 8 * slot));
}

/* Returns 0 where a thread or a generator owns the frame, or it has finished. */
static uint64_t owned_frame(struct python *python, const struct object *object)
{
	const struct object_layout *layout = python->layout;
	uint64_t address = object->address, frame;

	if (object->type->form == FORM_GENERATOR) {
		int8_t state =
			(int8_t)memory__u8(python->memory, address + layout->generator_state);

		return layout->generator_state && state < layout->generator_running
		               ? address + layout->generator_frame
		               : 0;
	}
	if (!layout->frame_object_frame)
		return address;
	frame = python__word(python, address + layout->frame_object_frame);
	return frame == address + layout->frame_object_data ? frame : 0;
}

uint64_t referents__code(struct python *python, const struct object *object)
{
	enum form form = object->type->form;

	if (form == FORM_FUNCTION)
		return python__word(python, object->address + python->layout->function_code);
	if (form != FORM_FRAME && form != FORM_GENERATOR)
		return 0;
	return referents__frame_code(python, owned_frame(python, object));
}

static void visit_frame_owner(struct python *python, const struct object *object,
                              const struct referent_visitor *visitor)
{
	const struct object_layout *layout = python->layout;
	uint64_t frame = owned_frame(python, object);

	if (frame)
		visit_stopped_frame(python, frame, visitor);
	if (object->type->form == FORM_FRAME)
		visit(visitor, EDGE_UNNAMED, 0,
		      python__word(python, object->address + layout->frame_object_back));
	else if (!layout->generator_state)
		visit(visitor, EDGE_UNNAMED, 0,
		      python__word(python, object->address + layout->generator_frame));
}

static void visit_tuple(struct python *python, uint64_t tuple, enum edge edge,
                        const struct referent_visitor *visitor)
{
	uint64_t count;

	if (visitor->is_literal) {
		visit(visitor, EDGE_UNNAMED, 0, tuple);
		return;
	}
	count = MIN(tuple__length(python, tuple), MAX_VARIABLES);
	for (uint64_t i = 0; i < count; i++)
		visit(visitor, edge, i,
		      python__word(python, tuple + python->layout->tuple_items + 8 * i));
}

/* Its code is left out: there is a great deal of it, and it keeps nothing that can grow. */
static void visit_function(struct python *python, uint64_t address,
                           const struct referent_visitor *visitor)
{
	const struct object_layout *layout = python->layout;

	visit_tuple(python, python__word(python, address + layout->function_closure), EDGE_CLOSURE,
	            visitor);
	visit_tuple(python, python__word(python, address + layout->function_defaults), EDGE_DEFAULT,
	            visitor);
	visit(visitor, EDGE_UNNAMED, 0,
	      python__word(python, address + layout->function_keyword_defaults));
}

uint64_t referents__variable_name(struct python *python, uint64_t function, enum edge edge,
                                  uint64_t index)
{
	const struct object_layout *layout = python->layout;
	uint64_t code = python__word(python, function + layout->function_code),
		 names = python__word(python, code + layout->code_local_names), end, values;

	/* Defaults belong to the last arguments, and cells to the last variables. */
	if (edge == EDGE_DEFAULT) {
		values = python__word(python, function + layout->function_defaults);
		end = memory__u32(python->memory, code + layout->code_arguments);
	} else {
		values = python__word(python, function + layout->function_closure);
		if (layout->code_free_names)
			names = python__word(python, code + layout->code_free_names);
		end = tuple__length(python, names);
	}
	return tuple__item(python, names, end - tuple__length(python, values) + index);
}

uint64_t referents__namespace(struct python *python, const struct object *object)
{
	const struct type *type = object->type;
	int64_t offset = type->flags & TYPE_MANAGED_DICT ? MANAGED_DICT : type->dict_offset;
	uint64_t dict;

	/* A negative offset counts from the end of an object whose size varies. */
	if (offset < 0 && !(type->flags & TYPE_MANAGED_DICT))
		offset += (int64_t)(type->basic_bytes +
		                    object->size % MAX_LENGTH * type->item_bytes + 7) /
		          8 * 8;
	dict = offset ? python__word(python, object->address + offset) : 0;
	return memory__is_pointer(dict) ? dict : 0;
}

/* Until its __dict__ is asked for, an instance has only an array of values. Returns it, or 0. */
static uint64_t managed_values(struct python *python, const struct object *object)
{
	uint64_t word;

	if (python->layout->minor == 11)
		return python__word(python, object->address + MANAGED_VALUES);
	if (python->layout->minor == 12) {
		word = python__word(python, object->address + MANAGED_DICT);
		return word & 1 ? word + 1 : 0;
	}
	word = object->address + object->type->basic_bytes;
	return object->type->flags & TYPE_INLINE_VALUES &&
	                       memory__u8(python->memory, word + VALUES_VALID)
	               ? word
	               : 0;
}

static void visit_attributes(struct python *python, const struct object *object,
                             const struct referent_visitor *visitor)
{
	const struct type *type = object->type;
	uint64_t dict = referents__namespace(python, object), values;
	struct item batch[ITEM_BATCH];
	struct items items;
	size_t count;

	for (uint32_t i = 0; i < type->member_count; i++)
		visit(visitor, EDGE_MEMBER, type->members[i].name,
		      python__word(python, object->address + type->members[i].offset));
	visit(visitor, EDGE_NAMESPACE, 0, dict);
	if (dict || !type->cached_keys || !(values = managed_values(python, object)) ||
	    !items__of_values(python, type->cached_keys, values, &items))
		return;
	if (type->flags & TYPE_INLINE_VALUES)
		items.slots = MIN(items.slots, memory__u8(python->memory, values));
	count = items__next(python, &items, batch);
	for (size_t i = 0; i < count; i++)
		visit(visitor, EDGE_ATTRIBUTE, batch[i].key, batch[i].value);
}

static bool is_described(const struct type *type, int64_t offset)
{
	for (uint32_t i = 0; i < type->member_count; i++)
		if (type->members[i].offset == offset)
			return true;
	return offset == type->dict_offset || offset == type->weak_offset;
}

static void visit_body(struct python *python, const struct object *object,
                       const struct referent_visitor *visitor)
{
	const struct type *type = object->type;
	uint64_t words[MAX_BODY_WORDS], count = type->native_bytes / 8;

	if (type->item_bytes == 8 && type->flags & TYPE_HAS_GC)
		count += MIN(object->size, MAX_BODY_WORDS);
	count = MIN(count, MAX_BODY_WORDS);
	memory__read(python->memory, object->address, words, 8 * count);
	for (uint64_t i = 2; i < count; i++)
		if (words[i] - object->address >= 8 * count && !is_described(type, 8 * (int64_t)i))
			visit(visitor, EDGE_GUESS, i, words[i]);
}

void referents__of(struct python *python, const struct object *object,
                   const struct referent_visitor *visitor)
{
	visit_attributes(python, object, visitor);
	switch (object->type->form) {
	case FORM_CELL:
		visit(visitor, EDGE_UNNAMED, 0,
		      python__word(python, object->address + CELL_CONTENT));
		break;
	case FORM_FUNCTION:
		visit_function(python, object->address, visitor);
		break;
	case FORM_FRAME:
	case FORM_GENERATOR:
		visit_frame_owner(python, object, visitor);
		break;
	case FORM_OPAQUE:
	case FORM_TENSOR:
		visit_body(python, object, visitor);
		break;
	default:
		break;
	}
}

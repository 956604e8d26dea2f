#include "symbols/symbols.h"

#include <dwarf.h>
#include <gelf.h>
#include <libiberty/demangle.h>
#include <malloc.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "symbols/dwarf_lines.h"

#define MAX_NAME_BYTES   512
#define MAX_SYMBOL_BYTES 4096
/* libdw inflates compressed sections whole, into our memory. */
#define MAX_INFLATED_BYTES (48 << 20)
#define MAX_INLINED        32

struct debug_info {
	Elf *elf;
	Dwarf *dwarf;      /* NULL if there is none that can be read */
	GHashTable *lines; /* a unit's offset to its struct dwarf_lines */
};

struct symbols {
	GHashTable *by_module; /* struct module to struct debug_info */
};

static void free_debug_info(void *pointer)
{
	struct debug_info *info = pointer;

	dwarf_end(info->dwarf);
	g_hash_table_unref(info->lines);
	g_free(info);
}

struct symbols *symbols__new(void)
{
	struct symbols *symbols = g_new0(struct symbols, 1);

	symbols->by_module = g_hash_table_new_full(NULL, NULL, NULL, free_debug_info);
	return symbols;
}

void symbols__free(struct symbols *symbols)
{
	if (!symbols)
		return;
	g_hash_table_unref(symbols->by_module);
	g_free(symbols);
}

static bool is_safe_to_load(Elf *elf)
{
	uint64_t inflated_bytes = 0;
	size_t names = 0;

	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = elf_nextscn(elf, NULL); section;
	     section = elf_nextscn(elf, section)) {
		GElf_Shdr header;
		GElf_Chdr compressed;
		const char *name = gelf_getshdr(section, &header)
		                           ? elf_strptr(elf, names, header.sh_name)
		                           : NULL;

		/* libdw would open the path that such a link names, as root and outside the
		 * target's root. */
		if (!name || !strcmp(name, ".gnu_debugaltlink") ||
		    g_str_has_prefix(name, ".zdebug"))
			return false;
		if (gelf_getchdr(section, &compressed))
			inflated_bytes += MIN(compressed.ch_size, MAX_INFLATED_BYTES);
	}
	return inflated_bytes < MAX_INFLATED_BYTES;
}

/*
 * CPython is linked as one unit, whose line table takes libdw 70 MB to read. Its C lines would add
 * little, since the Python frames say what it is doing.
 */
static bool is_interpreter(const struct module *module)
{
	const char *name = text__basename(module__path(module));

	return g_pattern_match_simple("python3*", name) ||
	       g_pattern_match_simple("libpython3*", name);
}

static struct debug_info *debug_info_of(struct symbols *symbols, struct module *module)
{
	struct debug_info *info = g_hash_table_lookup(symbols->by_module, module);

	if (info)
		return info;
	info = g_new0(struct debug_info, 1);
	info->elf = module__debug_elf(module);
	info->lines = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)dwarf_lines__free);
	if (info->elf && !is_interpreter(module) && is_safe_to_load(info->elf))
		info->dwarf = dwarf_begin_elf(info->elf, DWARF_C_READ, NULL);
	g_hash_table_insert(symbols->by_module, module, info);
	return info;
}

/* libdw frees nothing before the end of the Dwarf, and a new one costs little. */
static void drop_libdw_caches(struct debug_info *info)
{
	dwarf_end(info->dwarf);
	malloc_trim(0);
	info->dwarf = dwarf_begin_elf(info->elf, DWARF_C_READ, NULL);
}

static void append_demangled(const char *piece, size_t length, void *name)
{
	GString *string = name;

	if (string->len < MAX_NAME_BYTES)
		g_string_append_len(string, piece, (gssize)MIN(length, MAX_NAME_BYTES));
}

static const char *intern_name(GString *name)
{
	if (name->len > MAX_NAME_BYTES)
		g_string_append(g_string_truncate(name, MAX_NAME_BYTES), "...");
	return g_intern_string(name->str);
}

static const char *cxx_name(const char *symbol)
{
	g_autoptr(GString) name = g_string_new(NULL);
	/* Without a version, or a suffix of the compiler's such as .cold or .isra.0. */
	g_autofree char *bare = g_strndup(symbol, MIN(strcspn(symbol, ".@"), MAX_SYMBOL_BYTES));

	if (!cplus_demangle_v3_callback(bare, DMGL_NO_OPTS, append_demangled, name))
		g_string_assign(name, bare);
	return intern_name(name);
}

struct rust_name {
	GString *text;
	jmp_buf when_full;
};

/* Back references let a short symbol stand for a name of any length. */
static void append_rust(const char *piece, size_t length, void *context)
{
	struct rust_name *name = context;

	append_demangled(piece, length, name->text);
	if (name->text->len >= MAX_NAME_BYTES)
		longjmp(name->when_full, 1);
}

static bool demangle_rust(const char *bare, GString *text)
{
	struct rust_name name = {.text = text};

	if (setjmp(name.when_full))
		return true;
	return rust_demangle_callback(bare, DMGL_NO_OPTS, append_rust, &name);
}

/* Returns NULL if the symbol is not Rust's. Its older form has dots, and passes for C++. */
static const char *rust_name(const char *symbol)
{
	const char *suffix = strstr(symbol, ".llvm.") ?: symbol + strcspn(symbol, "@");
	g_autofree char *bare = g_strndup(symbol, MIN(suffix - symbol, MAX_SYMBOL_BYTES));
	g_autoptr(GString) name = g_string_new(NULL);

	return demangle_rust(bare, name) ? intern_name(name) : NULL;
}

const char *symbols__readable_name(const char *symbol)
{
	return symbol ? rust_name(symbol) ?: cxx_name(symbol) : NULL;
}

static void name_frame(struct frame *frame, const char *symbol)
{
	const char *rust = symbol ? rust_name(symbol) : NULL,
		   *cxx = symbol ? cxx_name(symbol) : NULL;

	frame->function = rust ?: cxx;
	frame->id_name = rust ? cxx : NULL;
}

static bool find_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *unit)
{
	Dwarf_CU *cu = NULL;

	if (dwarf_addrdie(dwarf, address, unit))
		return true;
	/* clang writes no index of addresses. */
	while (!dwarf_get_units(dwarf, cu, &cu, NULL, NULL, unit, NULL))
		if (dwarf_haspc(unit, address) == 1)
			return true;
	return false;
}

static const char *symbol_of_die(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute))
	               ?: dwarf_diename(die);
}

/* Moves frame's file and line to where an inlined function was called. */
static void move_to_call(const struct dwarf_lines *lines, Dwarf_Die *inlined, struct frame *frame)
{
	Dwarf_Word file = 0, line = 0;
	Dwarf_Attribute attribute;

	frame->file = NULL;
	if (!dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file))
		frame->file = dwarf_lines__file(lines, file);
	dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line);
	frame->line = frame->file ? (int)MIN(line, INT32_MAX) : 0;
}

/* Collects the inlined calls below scope that hold the address, outermost first. */
static bool find_inlined(Dwarf_Die *scope, uint64_t address, GArray *inlined, int depth)
{
	Dwarf_Die child;

	if (depth > 2 * MAX_INLINED || dwarf_child(scope, &child))
		return false;
	do {
		int tag = dwarf_tag(&child);

		if (dwarf_haspc(&child, address) == 1) {
			if (tag == DW_TAG_inlined_subroutine)
				g_array_append_val(inlined, child);
			find_inlined(&child, address, inlined, depth + 1);
			return true;
		}
		if (tag == DW_TAG_namespace && find_inlined(&child, address, inlined, depth + 1))
			return true;
	} while (!dwarf_siblingof(&child, &child));
	return false;
}

/* Appends the inlined frames, and leaves the outer function's file and line in frame. */
static void add_inlined_frames(Dwarf_Die *unit, const struct dwarf_lines *lines,
                               struct frame *frame, GArray *frames)
{
	g_autoptr(GArray) inlined = array_of(Dwarf_Die);

	find_inlined(unit, frame->address, inlined, 0);
	for (size_t i = inlined->len; i--;) {
		Dwarf_Die *die = &g_array_index(inlined, Dwarf_Die, i);

		name_frame(frame, symbol_of_die(die));
		g_array_append_val(frames, *frame);
		move_to_call(lines, die, frame);
	}
}

static void add_debug_frames(struct debug_info *info, struct frame *frame, GArray *frames)
{
	struct dwarf_lines *lines;
	bool is_new_unit;
	Dwarf_Die unit;
	void *key;

	if (!info->dwarf || !find_unit(info->dwarf, frame->address, &unit))
		return;
	key = GSIZE_TO_POINTER(dwarf_dieoffset(&unit));
	lines = g_hash_table_lookup(info->lines, key);
	is_new_unit = !lines;
	if (is_new_unit) {
		lines = dwarf_lines__copy(&unit);
		g_hash_table_insert(info->lines, key, lines);
	}
	if (dwarf_lines__find(lines, frame->address, &frame->file, &frame->line))
		add_inlined_frames(&unit, lines, frame, frames);
	if (is_new_unit)
		drop_libdw_caches(info);
}

GArray *symbols__frames(struct symbols *symbols, struct module *module, uint64_t address)
{
	GArray *frames = array_of(struct frame);
	struct frame frame = {.address = address};

	if (module) {
		frame.module = g_intern_string(module__path(module));
		add_debug_frames(debug_info_of(symbols, module), &frame, frames);
		name_frame(&frame, module__function_at(module, address, NULL));
	}
	return g_array_append_val(frames, frame);
}

#include "probe/sites.h"

#include "probe/arch/x86/exits.h"
#include "probe/arch/x86/placement.h"

struct sites {
	struct modules *modules;
	GHashTable *by_module;
};

struct sites *sites__new(struct modules *modules)
{
	struct sites *sites = g_new0(struct sites, 1);

	sites->modules = modules;
	sites->by_module = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	return sites;
}

void sites__free(struct sites *sites)
{
	if (!sites)
		return;
	g_hash_table_unref(sites->by_module);
	g_free(sites);
}

bool sites__place(const struct module *module, const struct symbol *symbol, struct site *site)
{
	struct placement placement;
	size_t bytes;
	const uint8_t *code = module__code(module, symbol->address, &site->file_offset, &bytes);

	if (!code)
		return false;
	placement = placement__choose(code, MIN(bytes, symbol->bytes));
	site->file_fd = module__fd(module);
	site->file_offset += placement.offset;
	site->address = symbol->address + placement.offset;
	site->is_emulated = placement.is_emulated;
	return true;
}

static bool add_once(GArray *found, const struct site *site)
{
	array_for_each (struct site, other, found)
		if (other->address == site->address &&
		    functions[other->row].family == functions[site->row].family)
			return false;
	g_array_append_val(found, *site);
	return true;
}

static void add_row(struct module *module, size_t row, GArray *found)
{
	struct site site = {.row = row};
	g_autoptr(GArray) exits = NULL;
	struct symbol symbol;

	if (!module__find_symbol(module, functions[row].name, &symbol) ||
	    !sites__place(module, &symbol, &site) || !add_once(found, &site) ||
	    !functions[row].spec.may_throw)
		return;
	exits = exits__find(module, symbol.address);
	array_for_each (uint64_t, address, exits) {
		struct site exit = {row, site.file_fd, 0, *address, false, true};
		size_t bytes;

		if (module__code(module, *address, &exit.file_offset, &bytes))
			add_once(found, &exit);
	}
}

/* A library that is linked into another file shows by one of its symbols. */
static function_set rows_in(const struct module *module, bool is_program)
{
	static const struct {
		const char *symbol;
		enum library library;
	} markers[] = {
		{"cudaMalloc", LIBRARY_CUDART},   {"_int_malloc", LIBRARY_LIBC},
		{"_int_malloc", LIBRARY_LOADER},  {"mallocx", LIBRARY_ALLOCATOR},
		{"tc_malloc", LIBRARY_ALLOCATOR}, {"mi_malloc", LIBRARY_ALLOCATOR},
	};
	enum library named = functions__library_of(module__path(module));
	function_set rows = 0;
	struct symbol symbol;

	if (named)
		return functions__of_library(named);
	for (size_t i = 0; i < (is_program ? G_N_ELEMENTS(markers) : 1); i++)
		if (module__find_symbol(module, markers[i].symbol, &symbol))
			rows |= functions__of_library(markers[i].library);
	return rows;
}

static const GArray *sites_of(struct sites *sites, struct module *module, bool is_program)
{
	GArray *found = g_hash_table_lookup(sites->by_module, module);
	function_set rows;

	if (found)
		return found;
	found = array_of(struct site);
	rows = rows_in(module, is_program);
	for (size_t row = 0; row < function_count; row++)
		if (rows & FUNCTION_BIT(row))
			add_row(module, row, found);
	g_hash_table_insert(sites->by_module, module, found);
	return found;
}

bool sites__has_gpu_driver(const struct maps *maps)
{
	array_for_each (struct region, region, maps->regions)
		if (region->executable && functions__library_of(region->name) == LIBRARY_CUDA)
			return true;
	return false;
}

bool sites__are_files_hidden(struct sites *sites, const struct process *process,
                             const struct maps *maps)
{
	array_for_each (struct region, region, maps->regions)
		if (region->executable && functions__library_of(region->name) == LIBRARY_LIBC &&
		    !modules__open(sites->modules, process, region))
			return true;
	return false;
}

GArray *sites__find(struct sites *sites, const struct process *process, const struct maps *maps)
{
	GArray *found = array_of(struct site);
	/* Any library may have its own copy of the runtime, which is of no use without a driver. */
	bool searches_all = sites__has_gpu_driver(maps);

	array_for_each (struct region, region, maps->regions) {
		struct module *module = NULL;
		const GArray *in_file;

		if (!region->executable || !region->inode)
			continue;
		if (region->is_program || searches_all || functions__library_of(region->name))
			module = modules__open(sites->modules, process, region);
		in_file = module ? sites_of(sites, module, region->is_program) : NULL;
		for (size_t i = 0; in_file && i < in_file->len && found->len < MAX_SITES; i++) {
			struct site site = g_array_index(in_file, struct site, i);

			site.address += module__bias(module, region);
			if (site.address >= region->start && site.address < region->end)
				g_array_append_val(found, site);
		}
	}
	return found;
}

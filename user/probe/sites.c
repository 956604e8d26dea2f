#include "probe/sites.h"

#include "probe/placement.h"

bool sites__place(const struct module *module, const struct region *region,
                  const struct symbol *symbol, struct site *site)
{
	struct placement placement;
	uint64_t file_offset;
	size_t bytes;
	const uint8_t *code = module__code(module, symbol->address, &file_offset, &bytes);

	if (!code)
		return false;
	placement = placement__choose(code, MIN(bytes, symbol->bytes));
	*site = (struct site){
		.file_fd = module__fd(module),
		.file_offset = file_offset + placement.offset,
		.address = module__bias(module, region) + symbol->address + placement.offset,
		.is_emulated = placement.is_emulated,
	};
	return site->address >= region->start && site->address < region->end;
}

static bool is_alias(const struct sites *sites, const struct site *site)
{
	for (size_t i = 0; i < function_count; i++)
		if (sites->found & FUNCTION_BIT(i) && sites->of[i].address == site->address)
			return true;
	return false;
}

static void search_region(struct sites *sites, struct modules *modules,
                          const struct process *process, const struct region *region,
                          bool is_static)
{
	const struct module *module = NULL;
	struct symbol symbol;

	for (size_t i = 0; i < function_count; i++) {
		struct site site;

		if (sites->found & FUNCTION_BIT(i) ||
		    !(is_static || functions__is_library(functions[i].library, region->name)))
			continue;
		module = module ?: modules__open(modules, process, region);
		/* Another allocator's functions may throw, and its blocks have other headers. */
		if (!module || (is_static && !module__find_symbol(module, "_int_malloc", &symbol)))
			return;
		if (module__find_symbol(module, functions[i].name, &symbol) &&
		    sites__place(module, region, &symbol, &site) && !is_alias(sites, &site)) {
			sites->of[i] = site;
			sites->found |= FUNCTION_BIT(i);
		}
	}
}

void sites__find(struct sites *sites, struct modules *modules, const struct process *process,
                 const struct maps *maps)
{
	const struct region *program = NULL;

	array_for_each (struct region, region, maps->regions) {
		if (!region->executable || !region->inode)
			continue;
		program = program ?: region;
		search_region(sites, modules, process, region, false);
	}
	if (!sites->found && program)
		search_region(sites, modules, process, program, true);
}

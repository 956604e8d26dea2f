/* An ELF file of the job's: its probe sites, unwind rules, symbols and DWARF. */
#include "fuzz.h"

#include "probe/sites.h"
#include "symbols/arch/x86/cfi.h"
#include "symbols/symbols.h"

#define MOST_SITES_READ 4

static void read_address(struct symbols *symbols, struct module *module, uint64_t address)
{
	g_autoptr(GArray) frames = symbols__frames(symbols, module, address);
	struct unwind_rule rule = cfi__rule(module, address);

	g_assert_true(frames->len > 0);
	array_for_each (struct frame, frame, frames)
		g_assert_true(frame->line >= 0);
	g_assert_true(rule.status == UNWIND_MORE || rule.status == UNWIND_CUT ||
	              rule.status == UNWIND_OUTERMOST);
}

static void read_module(struct modules *modules, struct module *module, const struct maps *maps,
                        size_t file_bytes)
{
	const struct region *region = &g_array_index(maps->regions, struct region, 0);
	struct symbols *symbols = symbols__new();
	struct sites *sites = sites__new(modules);
	g_autoptr(GArray) found = sites__find(sites, NULL, maps);

	for (size_t i = 0; i < found->len; i++) {
		const struct site *site = &g_array_index(found, struct site, i);
		uint64_t address = site->address - module__bias(module, region);

		g_assert_true(site->file_offset <= file_bytes);
		for (uint64_t into = 0; i < MOST_SITES_READ && into < 24; into += 8)
			read_address(symbols, module, address + into);
	}
	read_address(symbols, module, 0);
	sites__free(sites);
	symbols__free(symbols);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	/* By this name, it is searched for malloc, operator new and their kin. */
	struct maps *maps =
		maps__parse(g_strdup("10000-90000 r-xp 00000000 08:01 1 /libjemalloc.so\n"));
	struct modules *modules = modules__new();
	struct module *module = modules__add_image(
		modules, &g_array_index(maps->regions, struct region, 0), data, bytes);

	if (module)
		read_module(modules, module, maps, bytes);
	modules__free(modules);
	maps__free(maps);
	return 0;
}

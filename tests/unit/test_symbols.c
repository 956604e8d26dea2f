/* Naming native addresses, tried on this program's own file. */
#include "unit.h"

#include "symbols/symbols.h"

#define ADDRESSES 3000

struct self {
	struct process *process;
	struct maps *maps;
	struct modules *modules;
	struct module *module;
};

static struct self open_self(void)
{
	struct self self = {.modules = modules__new()};
	struct error error;

	assert_int_equal(process__open(getpid(), &self.process, &error), 0);
	self.maps = maps__read(self.process);
	self.module = modules__open(self.modules, self.process,
	                            maps__find(self.maps, (uintptr_t)symbols__frames));
	assert_non_null(self.module);
	return self;
}

static void close_self(struct self *self)
{
	modules__free(self->modules);
	maps__free(self->maps);
	process__free(self->process);
}

/* So many lookups also give the file's pages back several times on the way. */
TEST(the_copied_line_tables_agree_with_libdw)
{
	struct self self = open_self();
	struct symbols *symbols = symbols__new();
	Dwarf *dwarf = dwarf_begin_elf(module__debug_elf(self.module), DWARF_C_READ, NULL);
	uint64_t inside = (uintptr_t)symbols__frames;
	int with_line = 0;

	inside -= module__bias(self.module, maps__find(self.maps, inside));

	for (int i = 0; dwarf && i < ADDRESSES; i++) {
		uint64_t address = inside - g_random_int_range(0, 1 << 17);
		g_autoptr(GArray) frames = symbols__frames(symbols, self.module, address);
		const struct frame *innermost = &g_array_index(frames, struct frame, 0);
		Dwarf_Die unit;
		Dwarf_Line *line = dwarf_addrdie(dwarf, address, &unit)
		                           ? dwarf_getsrc_die(&unit, address)
		                           : NULL;
		int number;

		if (!line || dwarf_lineno(line, &number))
			continue;
		with_line++;
		assert_int_equal(innermost->line, number);
		assert_string_equal(strrchr(innermost->file, '/'),
		                    strrchr(dwarf_linesrc(line, NULL, NULL), '/'));
	}
	assert_true(with_line > ADDRESSES / 2);
	dwarf_end(dwarf);
	symbols__free(symbols);
	close_self(&self);
}

static size_t resident_pages(const struct self *self, const char *start, size_t bytes)
{
	size_t pages = bytes / getpagesize(), resident = 0;
	g_autofree uint64_t *entries = g_new(uint64_t, pages);

	maps__read_pages(self->process, (uintptr_t)start, entries, pages);
	for (size_t i = 0; i < pages; i++)
		resident += !!(entries[i] & PAGEMAP_PRESENT);
	return resident;
}

TEST(pages_that_were_read_are_given_back)
{
	struct self self = open_self();
	size_t bytes, before;
	const char *file = elf_rawfile(module__debug_elf(self.module), &bytes);

	g_free(g_memdup2(file, bytes));
	before = resident_pages(&self, file, bytes);
	for (int i = 0; i < 1000; i++)
		module__cfi(self.module);
	assert_true(before > 100);
	assert_int_equal(resident_pages(&self, file, bytes), 0);
	close_self(&self);
}

RUN_TESTS(CASE(the_copied_line_tables_agree_with_libdw), CASE(pages_that_were_read_are_given_back))

#include "privileged/calibration.h"

#include <math.h>
#include <string.h>

#include "base/program.h"
#include "privileged/slots.h"

/*
 * A real job also loses the caches and branch history that a trap disturbs, which a tight loop
 * does not show. With this factor the estimate is above what tools/overhead.py measures.
 */
#define DISTURBANCE 1.6
#define ROUNDS      9
#define ROUND_S     0.0003

/* Three functions that return NULL. The first two start with an instruction that is emulated. */
void *price_emulated(size_t bytes);
void *price_returning(size_t bytes);
void *price_stepped(size_t bytes);
__asm__(".text\n"
        ".globl price_emulated, price_returning, price_stepped\n"
        "price_emulated: push %rbx; pop %rbx; xor %eax, %eax; ret\n"
        "price_returning: push %rbx; pop %rbx; xor %eax, %eax; ret\n"
        "price_stepped: xor %eax, %eax; ret\n");

struct self {
	struct kernel *kernel;
	const struct module *module;
	const struct region *region;
	const struct process *process;
	int slot;
};

static size_t row_named(const char *name)
{
	size_t row = 0;

	while (functions[row].library != LIBRARY_LIBC || strcmp(functions[row].name, name) != 0)
		row++;
	return row;
}

static int time_probe(const struct self *self, void *(*function)(size_t), const char *like,
                      double *call_s)
{
	struct symbol symbol = {(uintptr_t)function - module__bias(self->module, self->region), 1};
	double rounds_s[ROUNDS];
	struct site site = {.row = row_named(like)};
	g_autoptr(GArray) sites = array_of(struct site);
	struct link link;
	int err;

	if (!sites__place(self->module, &symbol, &site))
		return -ENOEXEC;
	site.address += module__bias(self->module, self->region);
	err = kernel__link(self->kernel, &link, self->process, self->slot,
	                   g_array_append_val(sites, site));
	if (err)
		return err;
	for (int round = 0; round < ROUNDS; round++) {
		double end_s = now_s() + ROUND_S, cpu_s = clock_s(CLOCK_THREAD_CPUTIME_ID);
		int calls = 0;

		for (; !calls || now_s() < end_s; calls += 16)
			for (int i = 0; i < 16; i++)
				function(1);
		rounds_s[round] = (clock_s(CLOCK_THREAD_CPUTIME_ID) - cpu_s) / calls;
	}
	link__close(&link);
	qsort(rounds_s, ROUNDS, sizeof(rounds_s[0]), compare_doubles);
	/* Whatever else the machine does only adds, and too high a price would cut every window. */
	*call_s = DISTURBANCE * rounds_s[ROUNDS / 4];
	return 0;
}

static int time_probes(const struct self *self, struct prices *prices)
{
	volatile struct probe_process *slot = slots__at(kernel__slots(self->kernel), self->slot);
	int err;

	slot->settings.wanted[size_class(chunk_bytes_for(1))] = true;
	err = time_probe(self, price_emulated, "free", &prices->emulated_s)
		      ?: time_probe(self, price_stepped, "free", &prices->stepped_s)
		      ?: time_probe(self, price_returning, "malloc", &prices->return_s);
	prices->return_s = fmax(prices->return_s - prices->emulated_s, 0);
	slots__release(kernel__slots(self->kernel), self->slot);
	return err;
}

int calibration__run(struct kernel *kernel, struct prices *prices, struct error *error)
{
	struct self self = {.kernel = kernel};
	struct process *process;
	struct modules *modules;
	struct maps *maps;
	int err = process__open(getpid(), &process, error);

	if (err)
		return err;
	self.process = process;
	modules = modules__new();
	maps = maps__read(process);
	self.region = maps__find(maps, (uintptr_t)price_emulated);
	self.module = self.region ? modules__open(modules, process, self.region) : NULL;
	process->generation = slots__new_generation(kernel__slots(kernel));
	self.slot = slots__claim(kernel__slots(kernel), process, 0, 0);
	err = self.module && self.slot >= 0 ? time_probes(&self, prices) : -ENOEXEC;
	modules__free(modules);
	maps__free(maps);
	process__free(process);
	if (err == -EPERM || err == -EACCES)
		return error__set(error, -err, program__privileges_remedy(),
		                  "cannot set a uprobe: permission denied");
	if (err)
		return error__set(error, -err,
		                  "memtrace needs Linux 5.15 or later with CONFIG_UPROBE_EVENTS, "
		                  "and /sys mounted.",
		                  "cannot set a uprobe: %s", g_strerror(-err));
	return 0;
}

#include "trace/toolkit.h"

int toolkit__open(struct toolkit *toolkit, const struct kernel_opts *opts, struct error *error)
{
	int err;

	toolkit->catalog = catalog__new();
	toolkit->sites = sites__new(catalog__modules(toolkit->catalog));
	err = kernel__load(opts, &toolkit->kernel, error);
	if (!err)
		err = price__measure(toolkit->kernel, catalog__modules(toolkit->catalog),
		                     &toolkit->prices, error);
	if (!err)
		g_debug("a hit costs %.2f us, %.2f us if stepped; a return %.2f us",
		        1e6 * toolkit->prices.emulated_s, 1e6 * toolkit->prices.stepped_s,
		        1e6 * toolkit->prices.return_s);
	return err;
}

void toolkit__close(struct toolkit *toolkit)
{
	kernel__free(toolkit->kernel);
	nvml__clear(&toolkit->nvml);
	sites__free(toolkit->sites);
	catalog__free(toolkit->catalog);
}

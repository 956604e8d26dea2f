#include "session/tracer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#include "base/file.h"

#define LOAD_PERIOD_S 1.0
/* With fewer CPUs idle, the time that memtrace takes is missing from a job. */
#define SPARE_CPUS 0.4

/* Each process takes a few dozen descriptors, and each library one. */
static void allow_many_files(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files))
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

int tracer__open(struct tracer *tracer, const struct kernel_opts *opts, struct error *error)
{
	struct modules *modules = modules__new();
	int err;

	allow_many_files();
	tracer__measure_load(tracer);
	err = kernel__load(opts, &tracer->kernel, error)
	              ?: price__measure(tracer->kernel, modules, &tracer->prices, error);
	modules__free(modules);
	if (!err)
		g_debug("a hit costs %.2f us, %.2f us if stepped; a return %.2f us",
		        1e6 * tracer->prices.emulated_s, 1e6 * tracer->prices.stepped_s,
		        1e6 * tracer->prices.return_s);
	return err;
}

void tracer__close(struct tracer *tracer)
{
	kernel__free(tracer->kernel);
	nvml__clear(&tracer->nvml);
}

void tracer__measure_load(struct tracer *tracer)
{
	g_autofree char *uptime = NULL;
	double now = now_s(), idle_s;

	if (now < tracer->idle_read_s + LOAD_PERIOD_S)
		return;
	uptime = file__read(AT_FDCWD, "/proc/uptime");
	if (!uptime || !strchr(uptime, ' '))
		return;
	idle_s = g_ascii_strtod(strchr(uptime, ' '), NULL);
	tracer->load.is_crowded =
		tracer->idle_read_s &&
		idle_s - tracer->idle_s < SPARE_CPUS * (now - tracer->idle_read_s);
	tracer->idle_s = idle_s;
	tracer->idle_read_s = now;
}

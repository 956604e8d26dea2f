#include "session/last_state.h"

#include <signal.h>
#include <sys/wait.h>

#include "model/history.h"

#define MOST_REFUSED_BYTES (1ULL << 53)
#define MOST_DEATHS        16
#define CATCH_UP_S         2.0
/* A job that loses a worker, or runs out of GPU memory, takes about this long to give up. */
#define AFTERMATH_S        30.0
#define TEARDOWN_S         3.0
#define STALLED_ROOM_SHARE 0.1
#define FULL_ROOM_SHARE    0.03
#define STALLED_PACE       0.25

static const volatile struct fate *fate_of(const struct tracee *tracee)
{
	return &probes__shared(tracee->probes)->fate;
}

bool last_state__is_any_dying(const struct process_tree *tree)
{
	ptr_array_for_each (struct tracee, tracee, tree->tracees)
		if (fate_of(tracee)->is_dying && !tracee->is_death_recorded)
			return true;
	return false;
}

static struct death death_of(const struct tracee *tracee, double at_s)
{
	struct fate fate = *fate_of(tracee);
	struct death death = {
		.at_s = at_s,
		.pid = tracee->process->pid,
		.end = WIFSIGNALED(fate.status) ? END_SIGNAL : END_EXIT,
		.number =
			WIFSIGNALED(fate.status) ? WTERMSIG(fate.status) : WEXITSTATUS(fate.status),
		.peak_bytes = (int64_t)(fate.peak_pages * PAGE_BYTES),
	};

	if (fate.status && (double)fate.refused_ns / 1e9 > now_s() - AFTERMATH_S &&
	    !fate.is_oom_victim)
		death.refused_bytes = (int64_t)MIN(fate.refused_bytes, MOST_REFUSED_BYTES);
	/* The kernel also marks a task that is exiting anyway, to let it finish. */
	if (fate.is_oom_victim && death.end == END_SIGNAL && death.number == SIGKILL) {
		death.end = fate.limit_pages ? END_CGROUP_OOM : END_MACHINE_OOM;
		death.limit_bytes = (int64_t)(fate.limit_pages * PAGE_BYTES);
	}
	return death;
}

/* Workers are ended with exit statuses and with these signals as a matter of course. */
static bool is_routine(const struct death *death)
{
	int number = death->number;

	return death->end == END_EXIT ||
	       (death->end == END_SIGNAL && number != SIGSEGV && number != SIGBUS &&
	        number != SIGABRT && number != SIGILL && number != SIGFPE && number != SIGSYS);
}

bool last_state__take_deaths(const struct process_tree *tree, bool is_final, double at_s,
                             GArray *deaths)
{
	bool is_found = false;

	/* From the last, so that the main process comes after its workers. */
	for (size_t i = tree->processes->len; i--;) {
		struct tracee *tracee = ((struct job_process *)tree->processes->pdata[i])->tracee;
		struct death death;
		uint64_t stack_id;

		if (!tracee || !fate_of(tracee)->has_ended || tracee->is_death_recorded ||
		    (!i && !is_final))
			continue;
		tracee->is_death_recorded = true;
		death = death_of(tracee, at_s);
		if (i && is_routine(&death))
			continue;
		kernel__consume(tree->tracer->kernel, now_s() + CATCH_UP_S);
		stack_id = death.refused_bytes ? fate_of(tracee)->refused_stack_id
		                               : fate_of(tracee)->stack_id;
		death.stack = stack_id ? resolver__stack(tracee->resolver, stack_id) : NULL;
		if (deaths->len >= MOST_DEATHS)
			g_array_remove_index(deaths, 0);
		g_array_append_val(deaths, death);
		is_found = true;
	}
	return is_found;
}

static void keep_residency(const struct process_sample *process,
                           const struct process_sample *before)
{
	array_for_each (struct stack_usage, usage, process->tracked) {
		const struct stack_usage *known = stack_usages__find(before->tracked, usage);

		if (known && known->bytes)
			usage->resident_bytes =
				(int64_t)((double)usage->bytes * (double)known->resident_bytes /
			                  (double)known->bytes);
	}
}

void last_state__keep(struct sample *sample, const struct sample *last)
{
	sample->at_s = last->at_s;
	sample->name = last->name;
	sample->host_bytes = last->host_bytes;
	sample->lazy_free_bytes = last->lazy_free_bytes;
	sample->limit = last->limit;
	sample->charges = last->charges;
	sample->tmpfs_limit = last->tmpfs_limit;
	sample->tmpfs_path = last->tmpfs_path;
	g_array_set_size(sample->readings, 0);
	g_array_append_vals(g_array_set_size(sample->gpus, 0), last->gpus->data, last->gpus->len);
	array_for_each (struct process_sample, process, sample->processes) {
		const struct process_sample *before = sample__process(last, process->generation);

		g_array_set_size(process->readings, 0);
		g_clear_pointer(&process->heap, g_free);
		process->blind_spot = before ? before->blind_spot : NULL;
		if (before)
			keep_residency(process, before);
	}
}

void last_state__mark_growth(const struct report *report, struct growth_mark *mark)
{
	const struct sample *now = report->latest;
	const struct resource *host = report__resource(report, -1);
	double room_share =
		now->limit.bytes ? (double)now->limit.room_bytes / (double)now->limit.bytes : 1;
	/* A job may fill its room before there has been time for a verdict. */
	bool has_grown = host->is_growing || (host->is_rising && room_share < FULL_ROOM_SHARE);
	/* A trend outlives the growth by some seconds, in which its rate and its parts fade. */
	bool keeps_pace = (double)MAX(now->host_bytes - mark->host_bytes, 0) >=
	                  STALLED_PACE * host->growth.bytes_per_s * (now->at_s - mark->at_s);

	if (room_share >= STALLED_ROOM_SHARE)
		*mark = (struct growth_mark){0};
	if (has_grown && (!mark->at_s || keeps_pace))
		*mark = (struct growth_mark){now->at_s, now->host_bytes};
}

void last_state__skip_stall(GPtrArray *history, const GArray *deaths, double grown_s)
{
	if (!grown_s || !deaths->len ||
	    g_array_index(deaths, struct death, deaths->len - 1).end < END_CGROUP_OOM)
		return;
	while (history->len > 1 && history__latest(history)->at_s > grown_s &&
	       !history__latest(history)->is_landmark)
		g_ptr_array_set_size(history, (int)history->len - 1);
}

static bool tells_why(const struct sample *sample)
{
	const struct death *death = sample__principal_death(sample);

	return sample->failure.is_new || (death && death->end >= END_CGROUP_OOM);
}

size_t last_state__count(const GPtrArray *history, const GArray *deaths, bool is_exact)
{
	const struct death *end =
		deaths->len ? &g_array_index(deaths, struct death, deaths->len - 1) : NULL;
	const struct sample *const *samples = (const struct sample *const *)history->pdata;
	size_t count = history->len;

	if (!end || !count || end->end >= END_CGROUP_OOM)
		return 0;
	for (size_t i = 0; i < count && (end->end != END_EXIT || end->number); i++)
		if (samples[i]->at_s > end->at_s - AFTERMATH_S && tells_why(samples[i]))
			return i + 1;
	if (end->end != END_EXIT || is_exact)
		return 0;
	/* Freeing may not lower resident memory at first, so the last sample is always in doubt. */
	count -= count > 1;
	while (count > 1 && samples[count - 1]->at_s > end->at_s - TEARDOWN_S &&
	       samples[count - 1]->host_bytes < samples[count - 2]->host_bytes)
		count--;
	return count;
}

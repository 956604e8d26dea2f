#include "analysis/analysis.h"

#include <math.h>

#include "analysis/findings.h"
#include "base/units.h"
#include "record/history.h"

/* Live blocks count as growth from here on. Interpreters' own caches stay well below it. */
#define LEAST_LIVE_BYTES       (128 * KIB)
#define LEAST_LIVE_BYTES_PER_S KIB
/* Memory that only moves from one size to another is not growth. */
#define LEAST_NET_SHARE 0.3
/* Resident memory creeps for a while in healthy jobs too, so by itself it needs more evidence. */
#define LEAST_HOST_BYTES  (8 * MIB)
#define LEAST_HOST_SPAN_S 18.0
/* Without a sign of growth a job is steady after the first; with one that stays weak, after the
 * second. */
#define STEADY_S       18.0
#define LAST_DOUBT_S   27.0
#define DEFAULT_SPAN_S 30.0
/* Workers that live for an epoch grow and die. By itself, a young one's growth is not the job's. */
#define ESTABLISHED_S 120.0
/* Shares of the growth: one that gets a finding, one that gets a window, one that gets the whole
 * reserve. */
#define FINDING_SHARE 0.005
#define MINOR_SHARE   0.04
#define MAJOR_SHARE   0.25

/* One process. */
struct study {
	const struct process_sample *process;
	struct growth growth;
	struct blame blame;
	double live_bytes_per_s, live_span_s;
	bool is_suspect, is_growing;
};

struct totals {
	double bytes_per_s, bytes, largest_per_s, span_s;
};

static void add_rise(struct totals *totals, const struct trend *trend, double bytes_per_s,
                     double least_span_s)
{
	if (!trend->is_rising || trend->span_s < least_span_s)
		return;
	totals->bytes_per_s += bytes_per_s;
	totals->bytes += bytes_per_s * trend->span_s;
	if (bytes_per_s > totals->largest_per_s) {
		totals->largest_per_s = bytes_per_s;
		totals->span_s = trend->span_s;
	}
}

/* Address space is not memory, so mappings count only by what their stacks show to be resident. */
static struct totals live_totals(const struct study *study, double least_span_s)
{
	const struct growth *growth = &study->growth;
	struct totals totals = {0};

	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++)
		add_rise(&totals, &growth->classes[i].trend, growth->classes[i].trend.bytes_per_s,
		         least_span_s);
	for (int band = 0; band < BANDS; band++)
		add_rise(&totals, &growth->rests[band].trend, growth->rests[band].trend.bytes_per_s,
		         least_span_s);
	array_for_each (struct share, share, study->blame.shares)
		if (share->holding->size_class == MAPPED_CLASS)
			add_rise(&totals, &share->rise->trend, share->bytes_per_s, least_span_s);
	return totals;
}

static bool is_growth(const struct totals *totals, const struct growth *growth, double least_bytes)
{
	double net_share = 1 - growth->shrinking_bytes_per_s / fmax(totals->bytes_per_s, 1);

	return net_share >= LEAST_NET_SHARE && net_share * totals->bytes >= least_bytes &&
	       net_share * totals->bytes_per_s >= LEAST_LIVE_BYTES_PER_S;
}

static void study_process(const GPtrArray *history, bool host_rises, struct study *study)
{
	struct totals early, sure;
	bool counts;

	growth__find(history, study->process->generation, &study->growth);
	blame__assign(history, study->process, &study->growth, &study->blame);
	early = live_totals(study, 0);
	sure = live_totals(study, TREND_LEAST_SPAN_S);
	counts = host_rises || study->growth.observed_s >= ESTABLISHED_S ||
	         study->process->pid == history__latest(history)->pid ||
	         sample__process(history->pdata[0], study->process->generation);
	study->is_growing = counts && is_growth(&sure, &study->growth, LEAST_LIVE_BYTES);
	study->is_suspect = counts && is_growth(&early, &study->growth, 0.75 * LEAST_LIVE_BYTES);
	study->live_bytes_per_s = early.bytes_per_s;
	study->live_span_s = sure.span_s;
}

static void clear_study(void *study)
{
	g_array_unref(((struct study *)study)->blame.shares);
}

static void make_wish(const struct study *study, double job_bytes_per_s, struct report *report)
{
	const struct growth *growth = &study->growth;
	struct wish wish = {.generation = study->process->generation};
	double missing = 0;

	for (size_t i = 0; i < SIZE_CLASSES; i++)
		missing += study->blame.missing_bytes_per_s[i];
	/* Where few live blocks pin a large heap, those few matter as much as the heap. */
	if (growth->free.trend.is_rising)
		job_bytes_per_s = fmin(job_bytes_per_s, study->live_bytes_per_s);
	wish.is_unexplained = missing > MINOR_SHARE * job_bytes_per_s;
	wish.is_major = missing > MAJOR_SHARE * job_bytes_per_s;
	/* Stacks are dear, so classes that hardly matter are left out. */
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		const struct trend *own = &growth->classes[i].trend;
		double own_missing = study->blame.missing_bytes_per_s[i];

		if (wish.is_unexplained)
			wish.size_classes[i] = own->is_rising
			                               ? own_missing > FINDING_SHARE * missing
			                               : own_missing * SIZE_CLASSES > 0.1 * missing;
		else
			wish.size_classes[i] = own->bytes_per_s > FINDING_SHARE * job_bytes_per_s;
	}
	g_array_append_val(report->wishes, wish);
}

/* Free chunks are resident only as far as the ledger has growth left over for them. */
static double add_retained(const struct study *study, double spare_bytes_per_s,
                           struct findings *findings)
{
	const struct rise *free = &study->growth.free;
	struct share retained = {.rise = free,
	                         .bytes_per_s = fmin(free->trend.bytes_per_s, spare_bytes_per_s),
	                         .is_estimated = true};
	double heaviest_per_s = 0;

	if (!free->trend.is_rising || retained.bytes_per_s <= 0)
		return 0;
	retained.gained_bytes = free->gained_bytes * retained.bytes_per_s / free->trend.bytes_per_s;
	/* It is the number of blocks that pins a heap, and not their size. */
	array_for_each (struct share, share, study->blame.shares) {
		double blocks_per_s =
			share->bytes_per_s /
			(double)MAX(size_class_min_bytes(share->holding->size_class), 1);

		if (share->holding->size_class != MAPPED_CLASS && blocks_per_s > heaviest_per_s) {
			heaviest_per_s = blocks_per_s;
			retained.holding = share->holding;
		}
	}
	findings__add(findings, KIND_RETAINED, study->process->pid, &retained);
	return retained.bytes_per_s;
}

static void add_findings(const GArray *studies, struct report *report)
{
	struct findings *findings = findings__new();
	double live_per_s = 0, spare_per_s;

	array_for_each (struct study, study, studies) {
		if (!study->is_growing)
			continue;
		live_per_s += study->live_bytes_per_s;
		array_for_each (struct share, share, study->blame.shares)
			findings__add(findings, KIND_LIVE, study->process->pid, share);
	}
	spare_per_s = report->host.is_rising ? report->host.growth_bytes_per_s - live_per_s : 0;
	array_for_each (struct study, study, studies)
		if (spare_per_s > 0.1 * report->host.growth_bytes_per_s)
			spare_per_s -= add_retained(study, spare_per_s, findings);
	findings__finish(findings, FINDING_SHARE * live_per_s, report);
}

static void explain_wait(const GArray *studies, bool is_suspect, struct report *report)
{
	double most_per_s = 0, total_per_s = 0;
	size_t most_missing = 0;

	if (report->verdict == VERDICT_UNDECIDED && is_suspect)
		report->waiting_for =
			g_strdup("memory has been rising; watching whether it comes back down");
	else if (report->verdict == VERDICT_UNDECIDED)
		report->waiting_for = g_strdup_printf("waiting for more samples: growth shows "
		                                      "after %.0f s, and steady needs %.0f s",
		                                      TREND_LEAST_SPAN_S, STEADY_S);
	if (report->verdict != VERDICT_GROWING)
		return;
	array_for_each (struct study, study, studies) {
		total_per_s += study->is_growing ? study->live_bytes_per_s : 0;
		for (size_t i = MAPPED_CLASS + 1;
		     study->is_growing && !study->process->trouble && i < SIZE_CLASSES; i++) {
			if (study->blame.missing_bytes_per_s[i] > most_per_s) {
				most_per_s = study->blame.missing_bytes_per_s[i];
				most_missing = i;
			}
		}
	}
	if (most_per_s > MAJOR_SHARE * total_per_s)
		report->waiting_for = g_strdup_printf(
			"blocks of about %s grow by %s/s; waiting to see one allocated",
			units__bytes((double)size_class_min_bytes(most_missing)).text,
			units__bytes(most_per_s).text);
}

static void balance(struct report *report)
{
	struct resource *host = &report->host;
	double explained_per_s = 0, approach_per_s;

	array_for_each (struct finding, finding, report->findings)
		explained_per_s += finding->bytes_per_s;
	host->unexplained_bytes_per_s = host->growth_bytes_per_s - explained_per_s;
	/* A small leak first fills holes in the heap, or is lost in the noise of resident memory.
	 */
	approach_per_s = host->is_rising ? host->growth_bytes_per_s : explained_per_s;
	if (report->verdict == VERDICT_GROWING && approach_per_s > 0 && host->limit.bytes)
		host->seconds_to_limit = fmax((double)host->limit.room_bytes / approach_per_s, 1);
}

static void add_notes(struct report *report)
{
	array_for_each (struct process_sample, process, report->latest->processes)
		if (process->trouble)
			g_ptr_array_add(report->notes, g_strdup_printf("pid %d: %s", process->pid,
			                                               process->trouble));
	if (report->latest->expenses.dropped[DROP_BLOCKS])
		g_ptr_array_add(report->notes,
		                g_strdup("A kernel table was full, so some blocks were not "
		                         "counted. Raise --max-blocks, or leave out --exact."));
	if (report->latest->expenses.dropped[DROP_STACKS])
		g_ptr_array_add(
			report->notes,
			g_strdup("Some blocks have no stack, because new stacks came faster than "
		                 "memtrace could read them. Give it a free CPU."));
	if (report->latest->expenses.untraced_processes)
		g_ptr_array_add(report->notes, g_strdup("The job has too many processes to trace "
		                                        "them all. Attach to a part of it."));
}

struct report *analysis__run(const GPtrArray *history)
{
	const struct sample *latest = history__latest(history);
	struct report *report = report__new(latest);
	g_autofree struct point *points = g_new(struct point, history->len);
	g_autoptr(GArray) studies = array_of(struct study);
	double live_per_s = 0, largest_per_s = 0, span_s = DEFAULT_SPAN_S, observed_s;
	bool is_suspect, is_growing;
	struct trend host;

	for (size_t i = 0; i < history->len; i++) {
		const struct sample *sample = history->pdata[i];

		points[i] = (struct point){sample->at_s, (double)sample->host_bytes};
	}
	observed_s = latest->at_s - points[0].at_s;
	host = trend__find(points, history->len, LEAST_HOST_BYTES);
	is_suspect = host.is_rising;
	is_growing = host.is_rising && host.span_s >= LEAST_HOST_SPAN_S;

	g_array_set_clear_func(studies, clear_study);
	g_array_set_size(studies, latest->processes->len);
	for (size_t i = 0; i < studies->len; i++) {
		struct study *study = &g_array_index(studies, struct study, i);

		study->process = &g_array_index(latest->processes, struct process_sample, i);
		study_process(history, is_growing, study);
		is_suspect |= study->is_suspect;
		live_per_s += study->is_suspect ? study->live_bytes_per_s : 0;
		if (study->is_growing && study->live_bytes_per_s > largest_per_s) {
			largest_per_s = study->live_bytes_per_s;
			span_s = study->live_span_s;
		}
	}
	is_growing |= largest_per_s > 0;
	span_s = fmin(host.is_rising ? host.span_s : span_s, observed_s);

	if (is_growing)
		report->verdict = VERDICT_GROWING;
	else if (observed_s >= (is_suspect ? LAST_DOUBT_S : STEADY_S))
		report->verdict = VERDICT_STEADY;
	report->observed_s = is_growing ? span_s : observed_s;
	report->host = (struct resource){
		.name = "host",
		.used_bytes = latest->host_bytes,
		.limit = latest->limit,
		.is_rising = host.is_rising,
		.growth_bytes_per_s = trend__slope(points, history->len, span_s),
	};
	if (is_growing)
		add_findings(studies, report);
	balance(report);
	array_for_each (struct study, study, studies)
		if (study->is_suspect || host.is_rising ||
		    study->growth.classes[MAPPED_CLASS].trend.bytes_per_s > 64 * KIB)
			make_wish(study, fmax(live_per_s, host.bytes_per_s), report);
	explain_wait(studies, is_suspect, report);
	add_notes(report);
	return report;
}

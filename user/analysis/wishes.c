/* Decides which stacks the next window should take. */
#include <math.h>

#include "analysis/inquiry.h"
#include "base/units.h"

static struct stack_request *wish_of(struct report *report, uint32_t generation)
{
	array_for_each (struct stack_request, request, report->wishes)
		if (request->generation == generation)
			return request;
	g_array_append_vals(report->wishes, &(struct stack_request){.generation = generation}, 1);
	return &g_array_index(report->wishes, struct stack_request, report->wishes->len - 1);
}

/*
 * Free chunks and the ledger's remainder move by themselves. Once a good part of the growth has its
 * line, they are worth the reserve only if they are most of it.
 */
static double least_vague_share(const struct report *report, int gpu, double whole_bytes_per_s)
{
	array_for_each (struct finding, finding, report->findings)
		if (finding->gpu == gpu && finding->stack &&
		    finding->bytes_per_s > MAJOR_SHARE * whole_bytes_per_s)
			return 2 * MAJOR_SHARE;
	return MAJOR_SHARE;
}

static bool is_worth_the_reserve(const struct study *study, size_t account, double share,
                                 double chunks_missing, double whole_bytes_per_s,
                                 double vague_share)
{
	if (account_is_chunks(account))
		return chunks_missing > MAJOR_SHARE * whole_bytes_per_s ||
		       (share > MAJOR_SHARE &&
		        study->growth.free.trend.bytes_per_s > vague_share * whole_bytes_per_s);
	if (account == ACCOUNT_FILLING || account == ACCOUNT_TOUCHED)
		return share > vague_share;
	/* A tmpfs may well be filled by someone else. */
	return share > MAJOR_SHARE && account != ACCOUNT_WRITTEN;
}

void wishes__add(const struct study *study, int gpu, double whole_bytes_per_s,
                 struct report *report)
{
	struct stack_request *request = wish_of(report, study->process->generation);
	double chunks_missing = 0, chunks_whole = whole_bytes_per_s, blamed[ACCOUNTS] = {0};
	double vague_share = least_vague_share(report, gpu, whole_bytes_per_s);
	bool wanted[ACCOUNTS] = {0}, is_unexplained = false;

	/* Where few live blocks pin a large heap, those few matter as much as the heap. */
	if (study->growth.free.trend.bytes_per_s > SPARE_SHARE * whole_bytes_per_s &&
	    study->chunk_bytes_per_s > 0)
		chunks_whole = fmin(chunks_whole, study->chunk_bytes_per_s);
	for (size_t i = MAPPED_CLASS + 1; i < SIZE_CLASSES; i++)
		chunks_missing += study->missing_bytes_per_s[i];
	for (size_t i = 0; i < ACCOUNTS; i++) {
		double own = study->missing_bytes_per_s[i];
		double share = account_is_chunks(i) ? chunks_missing / chunks_whole
		                                    : own / whole_bytes_per_s;

		if (account_gpu(i) != gpu || !(own > 0 && share > MINOR_SHARE))
			continue;
		/* Stacks are dear, so the sizes that hardly matter are left out. */
		wanted[i] = !account_is_chunks(i) ||
		            (study->growth.accounts[i].trend.is_rising
		                     ? own > FINDING_SHARE * chunks_missing
		                     : own * SIZE_CLASSES > 0.1 * chunks_missing);
		request->is_major |= is_worth_the_reserve(study, i, share, chunks_missing,
		                                          whole_bytes_per_s, vague_share);
		is_unexplained |= wanted[i];
	}
	request->is_unexplained |= is_unexplained;
	array_for_each (struct suspect, suspect, study->suspects)
		blamed[suspect->usage->account] += suspect->blamed_bytes_per_s;
	for (size_t i = 0; i < ACCOUNTS; i++)
		if (account_gpu(i) == gpu)
			request->accounts[i] =
				is_unexplained
					? wanted[i]
					: study->missing_bytes_per_s[i] + blamed[i] >
						  FINDING_SHARE * (account_is_chunks(i)
			                                                   ? chunks_whole
			                                                   : whole_bytes_per_s);
}

void wishes__add_one(const struct study *study, uint32_t account, bool is_major,
                     struct report *report)
{
	struct stack_request *request = wish_of(report, study->process->generation);

	request->is_unexplained = request->accounts[account] = true;
	request->is_major |= is_major;
}

static char *describe_wait(uint32_t account, double bytes_per_s)
{
	struct spelled rate = units__bytes(bytes_per_s);

	if (account_is_chunks(account))
		return g_strdup_printf(
			"blocks of about %s grow by %s/s; waiting to see one allocated",
			units__bytes((double)size_class_min_bytes(account)).text, rate.text);
	if (account_gpu(account) >= 0)
		return g_strdup_printf("gpu:%d grows by %s/s; waiting to see it allocated",
		                       account_gpu(account), rate.text);
	if (account == ACCOUNT_PYTHON)
		return g_strdup_printf("Python's small objects grow by %s/s; waiting to see a line "
		                       "fill a page with them",
		                       rate.text);
	return g_strdup_printf("%s/s have no stack yet; waiting to see them allocated or touched",
	                       rate.text);
}

void wishes__explain(const struct inquiry *inquiry)
{
	struct report *report = inquiry->report;
	double most_share = MAJOR_SHARE, live_per_s = 0;

	array_for_each (struct study, study, inquiry->studies)
		live_per_s += study->is_growing ? study->live_bytes_per_s : 0;

	array_for_each (struct study, study, inquiry->studies) {
		for (size_t i = MAPPED_CLASS + 1; !study->process->blind_spot && i < ACCOUNTS;
		     i++) {
			const struct resource *resource =
				study->missing_bytes_per_s[i] > 0
					? report__resource(report, account_gpu(i))
					: NULL;
			double missing = study->missing_bytes_per_s[i], whole;

			if (!resource || !resource->is_growing || i == ACCOUNT_WRITTEN)
				continue;
			whole = resource->growth_bytes_per_s - resource->unexplained_bytes_per_s;
			if (account_is_chunks(i))
				whole = study->is_growing ? live_per_s : INFINITY;
			if (missing <= most_share * fmax(whole, missing))
				continue;
			most_share = missing / fmax(whole, missing);
			g_free(report->waiting_for);
			report->waiting_for = describe_wait(i, missing);
		}
	}
}

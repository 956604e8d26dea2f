/* Shares growth out among stacks. The totals give the rates; the stacks, only the shares. */
#pragma once

#include "analysis/growth.h"

/* A stack that was seen to keep memory in an account, and how fast. */
struct suspect {
	const struct process_sample *process;
	const struct stack_usage *usage;
	double seen_bytes_per_s, unchanged_bytes_per_s;
	double blamed_bytes_per_s;
	bool is_estimated;
};

/* One stack's part of one rise. */
struct share {
	const struct process_sample *process;
	const struct stack_usage *usage; /* NULL for growth whose stack is not known */
	uint32_t account;
	const struct rise *rise;
	double bytes_per_s, gained_bytes;
	bool is_estimated;
};

/* Returns struct suspect, which point into the history. */
GArray *blame__suspects(const GPtrArray *history, const struct process_sample *process,
                        const struct growth *growth, const struct growth *common);
/* Appends pointers to the suspects of one account. */
void blame__choose(const GArray *suspects, uint32_t account, GPtrArray *chosen);

/* Appends a share for each suspect. Returns the part of the rate that found no one. */
double blame__share_out(const GPtrArray *suspects, const struct rise *rise, double bytes_per_s,
                        GArray *shares);
/* The same for the suspects of one account. */
double blame__account(const GArray *suspects, uint32_t account, const struct rise *rise,
                      double bytes_per_s, GArray *shares);
/* The same for all of glibc's size classes. A band's missing rest is spread over its classes. */
void blame__chunks(const GArray *suspects, const struct growth *growth, GArray *shares,
                   double missing_bytes_per_s[ACCOUNTS]);
/* Part of a rise, without a stack. */
struct share blame__nobody(const struct process_sample *process, uint32_t account,
                           const struct rise *rise, double bytes_per_s);

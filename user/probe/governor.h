/* Keeps the account of how much of the job's time may still be taken. */
#pragma once

#include "base/base.h"

/* Why a window is wanted, least urgent first. */
enum need {
	NEED_NONE,
	NEED_REFRESH, /* all is explained, but the cause may have changed */
	NEED_MINOR,   /* a small part of the growth is unexplained */
	NEED_LAST,    /* all is explained, but the limit is near and the dump should be fresh */
	NEED_MAJOR,
};

struct governor {
	double budget; /* the share of its running time that a growing job may lose */
	double savings_s, reserve_s;
};

struct governor governor__start(double budget);

/* Returns what the time has earned. A steady job earns a fifth. */
double governor__earn(struct governor *governor, double running_s, bool is_steady);
void governor__charge(struct governor *governor, double lost_s);
/* Leaves the reserve alone, so that a busy machine puts off routine windows but no answer. */
void governor__charge_savings(struct governor *governor, double lost_s);
/* What may be spent now. */
double governor__allowance_s(const struct governor *governor, enum need need);

/* One family of probes in one process stays attached for as long as it fits its part of the
 * earnings. */
struct lease {
	double part, most_s, left_s;
	bool is_held;
};

struct lease lease__start(double part, double most_s);
/* Ends the lease when it is used up. Returns whether it is saved up in full. */
bool lease__update(struct lease *lease, double earned_s, double lost_s);
/* The same, and takes the lease up again as soon as it is saved up. */
void lease__update_and_renew(struct lease *lease, double earned_s, double lost_s);
/* Takes away what is saved beyond that share of the most. */
void lease__trim(struct lease *lease, double share);
/*
 * A pool is one family's lease for a whole job. Any process may spend its savings, but they do not
 * multiply with the processes. Returns the share of its own savings that each may keep.
 */
double lease__update_pool(struct lease *pool, double earned_s, double lost_s, unsigned processes);

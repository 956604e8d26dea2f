#include "probe/governor.h"

#include <math.h>

/* The promise is 3 s and the whole budget. Prices are estimates, so less than that is spent. */
#define RESERVE_S 2.2
#define MARGIN    0.6
/* Savings are capped, so that a long quiet time does not pay for a long stall. */
#define MOST_SAVINGS_S 0.3
#define STEADY_SHARE   0.2

struct governor governor__start(double budget)
{
	return (struct governor){.budget = budget, .reserve_s = RESERVE_S};
}

double governor__earn(struct governor *governor, double running_s, bool is_steady)
{
	double earned_s = running_s * governor->budget * MARGIN * (is_steady ? STEADY_SHARE : 1);
	double saved_s = governor->reserve_s < RESERVE_S ? earned_s / 2 : earned_s;

	saved_s = fmin(saved_s, MOST_SAVINGS_S - governor->savings_s);
	governor->savings_s += saved_s;
	governor->reserve_s = fmin(governor->reserve_s + earned_s - saved_s, RESERVE_S);
	return earned_s;
}

void governor__charge(struct governor *governor, double lost_s)
{
	double from_savings_s = fmin(lost_s, governor->savings_s);

	governor->savings_s -= from_savings_s;
	governor->reserve_s -= lost_s - from_savings_s;
}

void governor__charge_savings(struct governor *governor, double lost_s)
{
	governor->savings_s -= fmin(lost_s, governor->savings_s);
}

double governor__allowance_s(const struct governor *governor, enum need need)
{
	double kept_s = need >= NEED_LAST ? 0 : need == NEED_MINOR ? 0.6 * RESERVE_S : RESERVE_S;

	if (need == NEED_NONE)
		return 0;
	/* A debt is paid off first. */
	return fmax(governor->savings_s + fmax(governor->reserve_s - kept_s, 0) +
	                    fmin(governor->reserve_s, 0),
	            0);
}

struct lease lease__start(double part, double most_s)
{
	return (struct lease){.part = part, .most_s = most_s, .left_s = most_s, .is_held = true};
}

bool lease__update(struct lease *lease, double earned_s, double lost_s)
{
	lease->left_s = fmin(lease->left_s + lease->part * earned_s - lost_s, lease->most_s);
	if (lease->left_s < 0)
		lease->is_held = false;
	return lease->left_s >= lease->most_s;
}

void lease__trim(struct lease *lease, double share)
{
	lease->left_s = fmin(lease->left_s, share * lease->most_s);
}

void lease__update_and_renew(struct lease *lease, double earned_s, double lost_s)
{
	if (lease__update(lease, earned_s, lost_s))
		lease->is_held = true;
}

double lease__update_pool(struct lease *pool, double earned_s, double lost_s, unsigned processes)
{
	lease__update_and_renew(pool, earned_s, lost_s);
	return pool->is_held ? 1 : 1.0 / processes;
}

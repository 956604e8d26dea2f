#include "session/cpu_limits.h"

#include "base/base.h"

/* clang-format off */
static const struct cpu_limits roomy[] = {
	/* period_s, sample, census, census_s, page_tables, locking, files */
	[STAGE_NEAR_LIMIT] = {0.15, 0.15,  0.35, 0.12, 0.2,   0.015,  0.05},
	[STAGE_OPENING]    = {0.35, 0.15,  0.35, 0.12, 0.2,   0.015,  0.05},
	[STAGE_SETTLING]   = {0.8,  0.15,  0.15, 0.12, 0.2,   0.015,  0.05},
	[STAGE_HURRIED]    = {0.8,  0.15,  0.07, 0.12, 0.05,  0.015,  0.05},
	[STAGE_QUIET]      = {0.8,  0.015, 0.02, 0.12, 0.003, 0.0004, 0.003},
	[STAGE_CALM]       = {3,    0.005, 0.002, 0.02, 0.001, 0.0002, 0.0005},
	[STAGE_RESTING]    = {2,    0.003, 0,    0,    0.0003, 0.0004, 0.0003},
}, crowded[] = {
	[STAGE_OPENING]    = {0.35, 0.1,   0.1,  0.05, 0.05,  0.015,  0.01},
	[STAGE_SETTLING]   = {0.8,  0.06,  0.03, 0.05, 0.04,  0.015,  0.01},
	[STAGE_HURRIED]    = {0.8,  0.015, 0.03, 0.05, 0.02,  0.007,  0.005},
	[STAGE_QUIET]      = {0.8,  0.008, 0.01, 0.05, 0.003, 0.0004, 0.002},
	[STAGE_CALM]       = {3.5,  0.002, 0.001, 0.01, 0.0003, 0.0002, 0.0002},
	[STAGE_RESTING]    = {0},
};
/* clang-format on */

struct cpu_limits cpu_limits__for(enum stage stage, const struct host_load *load)
{
	struct cpu_limits cpu_limits =
		load->is_crowded && crowded[stage].period_s ? crowded[stage] : roomy[stage];
	/* Many jobs together take what one would. Those that are about to die come first. */
	double part =
		stage == STAGE_NEAR_LIMIT
			? 1
			: 1.0 / MAX(stage == STAGE_RESTING ? load->jobs : load->awake_jobs, 1);

	cpu_limits.sample *= part;
	cpu_limits.census *= part;
	cpu_limits.page_tables *= part;
	cpu_limits.files *= part;
	return cpu_limits;
}

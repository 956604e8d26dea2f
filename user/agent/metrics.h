/* The agent's state in Prometheus's text format. docs/metrics.md describes each series. */
#pragma once

#include "agent/config.h"
#include "agent/watched_job.h"

struct metrics {
	GArray *kills; /* the recent OOM kills, which outlast their jobs */
	double counted_s, weighing_due_s, cpu_s;
	struct supervisor_weights weights;
	size_t descriptors;
	/* The agent sets these. */
	struct agent_counters counters;
	unsigned left_out_jobs;
	bool is_config_bad;
};

void metrics__init(struct metrics *metrics);
void metrics__clear(struct metrics *metrics);
/* Takes the job's latest OOM kill, if there is one. */
void metrics__note_kill(struct metrics *metrics, struct watched_job *watched);

GBytes *metrics__render(struct metrics *metrics, const GPtrArray *watched_jobs,
                        const struct config *config, const struct store *store,
                        struct supervisor_client *supervisor);

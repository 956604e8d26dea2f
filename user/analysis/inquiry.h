/* The working state of one analysis, which its parts share. */
#pragma once

#include "analysis/blame.h"
#include "analysis/report.h"

/* One process. */
struct study {
	const struct process_sample *process;
	struct growth growth;
	GArray *suspects;
	GArray *shares;                       /* of its live growth on the host */
	double missing_bytes_per_s[ACCOUNTS]; /* growth that no stack accounts for */
	double live_bytes_per_s, chunk_bytes_per_s, live_span_s;
	double levelling_bytes;
	bool is_suspect, is_growing;
};

struct inquiry {
	const GPtrArray *history;
	struct report *report;
	GArray *studies;
	struct growth common;
	double observed_s;
	/* How long a rise must last to be suspected, to be sure, and to be sure without a census.
	 */
	double suspect_span_s, sure_span_s, long_span_s;
	/* What the resources have found so far. */
	bool is_suspect;
	double levelling_bytes; /* still to come, of a rise that is levelling off */
};

/* Each adds its resources, findings and wishes to the report. */
void host__examine(struct inquiry *inquiry);
void gpu__examine(struct inquiry *inquiry);
/* Decides whether the limit is near, and so sets the spans. */
void ending__set_pace(struct inquiry *inquiry);
void ending__explain(const struct inquiry *inquiry);
void notes__add(const struct inquiry *inquiry);

/* Shares of the growth: one that gets a finding, one a window, and one the whole reserve. */
#define FINDING_SHARE 0.005
#define MINOR_SHARE   0.04
#define MAJOR_SHARE   0.25
/* What is left of a total after subtracting others is noise below this share. */
#define SPARE_SHARE 0.15

/* Asks for the stacks of the study's accounts on one GPU, or on the host if gpu is -1. */
void wishes__add(const struct study *study, int gpu, double whole_bytes_per_s,
                 struct report *report);
void wishes__add_one(const struct study *study, uint32_t account, bool is_major,
                     struct report *report);
/* Says what the largest unexplained growth is waiting for. */
void wishes__explain(const struct inquiry *inquiry);

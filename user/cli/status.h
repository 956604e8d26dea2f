/* Exit statuses. */
#pragma once

enum {
	STATUS_DONE,
	STATUS_FAILED,
	STATUS_USAGE,
	STATUS_GROWING,
	STATUS_UNDECIDED,
	/* A started command has the others for itself, as under timeout(1). */
	STATUS_CANNOT_TRACE = 125,
	STATUS_CANNOT_RUN,
	STATUS_NOT_FOUND,
};

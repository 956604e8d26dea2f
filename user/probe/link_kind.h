/* The kernel's ways to attach a uprobe. */
#pragma once

/* Oldest first. */
enum link_kind {
	LINK_PERF,
	LINK_MULTI,
	LINK_SESSION, /* a multi link whose entry probe can decline the return probe */
	LINK_KINDS,
};

static const char *const link_kind_names[LINK_KINDS]
	__attribute__((unused)) = {"perf", "multi", "session"};

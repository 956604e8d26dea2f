/*
 * The state folder: UID/NAME.mtrace is a recording, and UID/NAME.json its entry for `memtrace
 * jobs`. All of it is the agent's. Each user may read their own part, and can change none.
 */
#pragma once

#include <jansson.h>

#include "base/base.h"
#include "base/error.h"

struct store {
	char *folder;
	int lock_fd;
	GHashTable *in_use; /* the paths of the open recordings */
	int64_t bytes;      /* at the last trim */
	uint64_t removed;
};

/* Also marks the jobs of a killed agent as interrupted. It must be closed even if this fails. */
int store__open(struct store *store, const char *folder, struct error *error);
void store__close(struct store *store);

/* Returns the path for a new recording, which is in use until it is released. */
char *store__reserve(struct store *store, uid_t owner, const char *name);
void store__release(struct store *store, const char *recording);
/* Lets that user read a file or a folder. */
int store__share(const char *path, uid_t owner, struct error *error);
int store__write_entry(const char *recording, uid_t owner, const json_t *entry,
                       struct error *error);

/* Removes what is too old. Then, while it is too much, the oldest of the user who has the most. */
void store__trim(struct store *store, double most_bytes, double most_age_s);

/* The entries that the caller may read, each with its "recording". NULL if there is no folder. */
json_t *store__entries(const char *folder);

#include "agent/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/acl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/text.h"
#include "record/writer.h"

#define RECORDING ".mtrace"
#define ENTRY     ".json"

struct stored {
	char *path;
	double changed_s;
	int64_t bytes;
	int64_t *users_bytes;
};

static char *with_suffix(const char *path, const char *suffix)
{
	return g_strdup_printf("%.*s%s", (int)(strrchr(path, '.') - path), path, suffix);
}

/* Only names that the agent could have made, since what is listed may be removed. */
static GPtrArray *list_files(const char *folder, const char *suffix)
{
	g_autoptr(GDir) users = g_dir_open(folder, 0, NULL);
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);

	for (const char *uid; users && (uid = g_dir_read_name(users));) {
		g_autofree char *own = g_build_filename(folder, uid, NULL);
		g_autoptr(GDir) files =
			uid[strspn(uid, "0123456789")] ? NULL : g_dir_open(own, 0, NULL);

		for (const char *name; files && (name = g_dir_read_name(files));)
			if (g_ascii_isdigit(*name) &&
			    !strcmp(name + strspn(name, "0123456789-"), suffix))
				g_ptr_array_add(paths, g_build_filename(own, name, NULL));
	}
	return paths;
}

static uid_t owner_of(const char *path)
{
	g_autofree char *folder = g_path_get_dirname(path);

	return g_ascii_strtoull(text__basename(folder), NULL, 10);
}

static void mark_interrupted_jobs(const char *folder)
{
	g_autoptr(GPtrArray) paths = list_files(folder, ENTRY);
	struct error ignored;

	ptr_array_for_each (char, path, paths) {
		g_autofree char *recording = with_suffix(path, RECORDING);
		json_t *entry = json_load_file(path, 0, NULL);

		if (!g_strcmp0(json_string_value(json_object_get(entry, "state")), "running")) {
			writer__recover(recording);
			json_object_set_new(entry, "state", json_string("interrupted"));
			store__write_entry(recording, owner_of(path), entry, &ignored);
		}
		json_decref(entry);
	}
}

int store__open(struct store *store, const char *folder, struct error *error)
{
	g_autofree char *lock = g_build_filename(folder, "agent.lock", NULL);
	struct stat status;

	*store = (struct store){
		.folder = g_strdup(folder),
		.lock_fd = -1,
		.in_use = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
	if (g_mkdir_with_parents(folder, 0755) || stat(folder, &status))
		return error__set(error, errno, "Name a folder that can be made, with --state-dir.",
		                  "cannot make %s: %s", folder, g_strerror(errno));
	if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
		return error__set(error, EPERM,
		                  "Give it to root and run `chmod go-w` on it, or name another.",
		                  "others can write to the state folder %s", folder);
	store->lock_fd = open(lock, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (store->lock_fd < 0)
		return error__set(error, errno, "Name a writable folder with --state-dir.",
		                  "cannot write to %s: %s", folder, g_strerror(errno));
	if (flock(store->lock_fd, LOCK_EX | LOCK_NB))
		return error__set(error, errno,
		                  "Stop that one, or give this one its own --state-dir.",
		                  "another agent is using %s", folder);
	mark_interrupted_jobs(folder);
	return 0;
}

void store__close(struct store *store)
{
	if (!store->folder)
		return;
	close_fd(&store->lock_fd);
	g_hash_table_unref(store->in_use);
	g_free(store->folder);
}

char *store__reserve(struct store *store, uid_t owner, const char *name)
{
	g_autofree char *own = g_strdup_printf("%s/%u", store->folder, owner);
	char *path = g_strdup_printf("%s/%s" RECORDING, own, name);
	struct error ignored;

	/* A failure shows again with the recording, and is reported then. */
	if (!mkdir(own, 0700))
		store__share(own, owner, &ignored);
	for (int number = 2; !access(path, F_OK); number++) {
		g_free(path);
		path = g_strdup_printf("%s/%s-%d" RECORDING, own, name, number);
	}
	g_hash_table_add(store->in_use, g_strdup(path));
	return path;
}

void store__release(struct store *store, const char *recording)
{
	g_hash_table_remove(store->in_use, recording);
}

int store__share(const char *path, uid_t owner, struct error *error)
{
	const char *run = g_file_test(path, G_FILE_TEST_IS_DIR) ? "x" : "-";
	g_autofree char *text =
		g_strdup_printf("u::rw%s,u:%u:r-%s,g::---,m::r-%s,o::---", run, owner, run, run);
	acl_t list = owner == geteuid() ? NULL : acl_from_text(text);
	int code = list && acl_set_file(path, ACL_TYPE_ACCESS, list) ? errno : 0;

	if (list)
		acl_free(list);
	return code ? error__set(error, code,
	                         "Only root can read it. Put --state-dir on a file system with "
	                         "POSIX ACLs.",
	                         "cannot let user %u read %s: %s", owner, path, g_strerror(code))
	            : 0;
}

int store__write_entry(const char *recording, uid_t owner, const json_t *entry, struct error *error)
{
	g_autofree char *path = with_suffix(recording, ENTRY),
			*draft = with_suffix(recording, ".new");
	auto_close int fd =
		open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	g_autofree char *text = json_dumps(entry, JSON_COMPACT | JSON_REAL_PRECISION(12));
	int err;

	if (fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text)) {
		store__share(draft, owner, error);
		if (!rename(draft, path))
			return 0;
	}
	err = error__set(error, errno ?: ENOSPC, "Make room, or lower keep_size.",
	                 "cannot write %s: %s", path, g_strerror(errno ?: ENOSPC));
	unlink(draft);
	return err;
}

static void remove_stored(struct store *store, struct stored *stored)
{
	static const char *const suffixes[] = {ENTRY, RECORDING, RECORDING "-journal", ".new"};

	for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
		g_autofree char *path = with_suffix(stored->path, suffixes[i]);

		unlink(path);
	}
	*stored->users_bytes -= stored->bytes;
	store->bytes -= stored->bytes;
	store->removed++;
	stored->path = NULL;
}

static struct stored *least_needed(const GArray *all)
{
	struct stored *least = NULL;

	array_for_each (struct stored, stored, all)
		if (stored->path &&
		    (!least || (COMPARE(*stored->users_bytes, *least->users_bytes)
		                        ?: COMPARE(least->changed_s, stored->changed_s)) > 0))
			least = stored;
	return least;
}

void store__trim(struct store *store, double most_bytes, double most_age_s)
{
	g_autoptr(GHashTable) by_user = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GPtrArray) paths = list_files(store->folder, RECORDING);
	g_autoptr(GArray) closed = array_of(struct stored);
	struct stored *least;

	store->bytes = 0;
	ptr_array_for_each (char, path, paths) {
		void *user = GUINT_TO_POINTER(owner_of(path));
		struct stat status;
		struct stored stored;

		if (lstat(path, &status))
			continue;
		if (!g_hash_table_contains(by_user, user))
			g_hash_table_insert(by_user, user, g_new0(int64_t, 1));
		/* Its entry takes a block too. */
		stored = (struct stored){path, (double)status.st_mtime,
		                         status.st_size + status.st_blksize,
		                         g_hash_table_lookup(by_user, user)};
		*stored.users_bytes += stored.bytes;
		store->bytes += stored.bytes;
		if (g_hash_table_contains(store->in_use, path))
			continue;
		if (clock_s(CLOCK_REALTIME) - stored.changed_s > most_age_s)
			remove_stored(store, &stored);
		else
			g_array_append_val(closed, stored);
	}
	while ((double)store->bytes > most_bytes && (least = least_needed(closed)))
		remove_stored(store, least);
}

json_t *store__entries(const char *folder)
{
	g_autoptr(GPtrArray) paths = list_files(folder, ENTRY);
	json_t *entries = access(folder, R_OK | X_OK) ? NULL : json_array();

	ptr_array_for_each (char, path, paths) {
		g_autofree char *recording = with_suffix(path, RECORDING);
		json_t *entry = json_load_file(path, 0, NULL);

		if (!json_object_set_new(entry, "recording", text__to_json(recording)))
			json_array_append(entries, entry);
		json_decref(entry);
	}
	return entries;
}

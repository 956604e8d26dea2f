#include "inspect/tmpfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "probe_abi.h"

#define MAX_MOUNTS 32
#define MAX_DEPTH  16
#define MAX_FILES  100000

static uint64_t device_of(const struct stat *status)
{
	return (uint64_t)major(status->st_dev) << 32 | minor(status->st_dev);
}

/* The kernel has one more tmpfs, which is mounted nowhere. */
static uint64_t hidden_device(void)
{
	static uint64_t device;
	auto_close int fd = device ? -1 : memfd_create("", MFD_CLOEXEC);
	struct stat status;

	if (fd >= 0 && !fstat(fd, &status))
		device = device_of(&status);
	return device;
}

bool tmpfs__holds(const GArray *mounts, uint64_t device)
{
	array_for_each (struct tmpfs_mount, mount, mounts)
		if (mount->device == device)
			return true;
	return device == hidden_device();
}

static void add_mount(GArray *mounts, const struct process *process, const char *path)
{
	auto_close int fd = process__open_folder(process, path);
	struct tmpfs_mount mount;
	struct statfs space;
	struct stat status;

	if (fd < 0 || fstatfs(fd, &space) || space.f_type != TMPFS_MAGIC || fstat(fd, &status) ||
	    tmpfs__holds(mounts, device_of(&status)))
		return;
	mount = (struct tmpfs_mount){
		device_of(&status),
		g_intern_string(path),
		(int64_t)(space.f_blocks - space.f_bfree) * space.f_bsize,
		{(int64_t)space.f_blocks * space.f_bsize, (int64_t)space.f_bavail * space.f_bsize,
	         LIMIT_TMPFS},
	};
	g_array_append_val(mounts, mount);
}

GArray *tmpfs__mounts(const struct process *process)
{
	g_autofree char *text = file__read(process->proc_fd, "mounts");
	GArray *mounts = array_of(struct tmpfs_mount);

	/* First, so that it keeps its usual name if it is mounted twice. */
	add_mount(mounts, process, "/dev/shm");
	for (char *rest = text, *line; mounts->len < MAX_MOUNTS && (line = strsep(&rest, "\n"));) {
		g_auto(GStrv) fields = g_strsplit(line, " ", 5);

		if (g_strv_length(fields) > 3 && !strcmp(fields[2], "tmpfs") &&
		    g_str_has_prefix(fields[3], "rw")) {
			g_autofree char *path = g_strcompress(fields[1]);

			add_mount(mounts, process, path);
		}
	}
	return mounts;
}

static void *file_key(uint64_t device, uint64_t inode)
{
	return GSIZE_TO_POINTER(inode_key(device, inode));
}

/* Without the flag, a file on a dead server would block us. Returns NULL for other files. */
static void *look_at(const GArray *mounts, int folder_fd, const char *name, int flags,
                     int64_t *bytes, bool *is_mounted)
{
	struct statx status;

	if (statx(folder_fd, name, AT_STATX_DONT_SYNC | flags,
	          STATX_TYPE | STATX_INO | STATX_BLOCKS, &status) ||
	    !S_ISREG(status.stx_mode) || status.stx_dev_major ||
	    !tmpfs__holds(mounts, status.stx_dev_minor))
		return NULL;
	*bytes = 512 * (int64_t)status.stx_blocks;
	*is_mounted = status.stx_dev_minor != hidden_device();
	return file_key(status.stx_dev_minor, status.stx_ino);
}

static void add_file(struct tmpfs_use *use, const GArray *mounts, const struct process *process,
                     const char *link)
{
	bool is_mounted;
	int64_t bytes;
	void *key = g_hash_table_size(use->seen) < MAX_FILES
	                    ? look_at(mounts, process->proc_fd, link, 0, &bytes, &is_mounted)
	                    : NULL;

	if (!key || !g_hash_table_add(use->seen, key))
		return;
	use->bytes += bytes;
	use->mounted_bytes += is_mounted ? bytes : 0;
}

int tmpfs__add_process(struct tmpfs_use *use, const GArray *mounts, const struct process *process,
                       const struct maps *maps)
{
	g_autoptr(GArray) fds = process__numbers_in(process, "fd");
	char link[64];

	for (size_t i = 0; i < MIN(fds->len, MAX_FILES); i++) {
		g_snprintf(link, sizeof(link), "fd/%d", g_array_index(fds, int, i));
		add_file(use, mounts, process, link);
	}
	array_for_each (struct region, region, maps->regions) {
		if (!tmpfs__holds(mounts, region->device) ||
		    g_hash_table_contains(use->seen, file_key(region->device, region->inode)))
			continue;
		add_file(use, mounts, process, maps__link(region).text);
	}
	return (int)fds->len;
}

struct search {
	const GArray *mounts;
	GHashTable *sizes;
	uint64_t device;
	int entries_left;
};

static void note_size(const struct search *search, int folder_fd, const char *name, int flags)
{
	bool is_mounted;
	int64_t bytes;
	void *key = look_at(search->mounts, folder_fd, name, flags, &bytes, &is_mounted);

	if (key && g_hash_table_contains(search->sizes, key))
		g_hash_table_insert(search->sizes, key, GSIZE_TO_POINTER(bytes));
}

/* Takes the descriptor over. It follows no link, and stays on its file system. */
static void search_folder(struct search *search, int fd, int depth)
{
	struct open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
	                       .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	if (!folder)
		return;
	while (search->entries_left-- > 0 && (entry = readdir(folder))) {
		if (entry->d_type == DT_REG &&
		    g_hash_table_contains(search->sizes, file_key(search->device, entry->d_ino)))
			note_size(search, fd, entry->d_name, AT_SYMLINK_NOFOLLOW);
		else if (entry->d_type == DT_DIR && depth < MAX_DEPTH &&
		         strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			search_folder(
				search,
				(int)syscall(SYS_openat2, fd, entry->d_name, &how, sizeof(how)),
				depth + 1);
	}
	closedir(folder);
}

void tmpfs__find_sizes(const GArray *mounts, const struct process *process, GHashTable *sizes)
{
	g_autoptr(GArray) fds = process__numbers_in(process, "fd");
	struct search search = {.mounts = mounts, .sizes = sizes};

	array_for_each (int, fd, fds) {
		g_autofree char *link = g_strdup_printf("fd/%d", *fd);

		note_size(&search, process->proc_fd, link, 0);
	}
	array_for_each (struct tmpfs_mount, mount, mounts) {
		search.device = mount->device;
		search.entries_left = MAX_FILES;
		search_folder(&search, process__open_folder(process, mount->path), 0);
	}
}

uint64_t tmpfs__region_bytes(const struct process *process, const struct region *region)
{
	struct stat status;

	if (fstatat(process->proc_fd, maps__link(region).text, &status, 0))
		return 0;
	return MIN(512 * (uint64_t)status.st_blocks, region->end - region->start);
}

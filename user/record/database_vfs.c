#include "record/database_vfs.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* The bytes that SQLite's file format sets aside for locks, where other programs look for them. */
#define LOCK_START 0x40000000
#define LOCK_BYTES 512

struct database_vfs {
	sqlite3_vfs base;
	char name[32];
	struct recording_file *file;
	int fd, journal_fd;
};

struct open_file {
	sqlite3_file base;
	int fd; /* the VFS closes it */
};

static int fd_of(sqlite3_file *file)
{
	return ((struct open_file *)file)->fd;
}

static int close_file(sqlite3_file *file)
{
	(void)file;
	return SQLITE_OK;
}

static int read_file(sqlite3_file *file, void *out, int bytes, sqlite3_int64 offset)
{
	ssize_t got = pread(fd_of(file), out, bytes, offset);

	if (got < 0)
		return SQLITE_IOERR_READ;
	memset((char *)out + got, 0, bytes - got);
	return got < bytes ? SQLITE_IOERR_SHORT_READ : SQLITE_OK;
}

static int write_file(sqlite3_file *file, const void *data, int bytes, sqlite3_int64 offset)
{
	for (ssize_t done = 0, written; done < bytes; done += written) {
		written =
			pwrite(fd_of(file), (const char *)data + done, bytes - done, offset + done);
		if (written <= 0)
			return errno == ENOSPC ? SQLITE_FULL : SQLITE_IOERR_WRITE;
	}
	return SQLITE_OK;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 bytes)
{
	return ftruncate(fd_of(file), bytes) ? SQLITE_IOERR_TRUNCATE : SQLITE_OK;
}

static int sync_file(sqlite3_file *file, int flags)
{
	(void)flags;
	return fdatasync(fd_of(file)) ? SQLITE_IOERR_FSYNC : SQLITE_OK;
}

static int size_file(sqlite3_file *file, sqlite3_int64 *bytes)
{
	struct stat status;

	if (fstat(fd_of(file), &status))
		return SQLITE_IOERR_FSTAT;
	*bytes = status.st_size;
	return SQLITE_OK;
}

/* The one writer has no use for the weaker locks, so each is exclusive. */
static int lock_file(sqlite3_file *file, int level)
{
	struct flock range = {.l_type = level == SQLITE_LOCK_NONE ? F_UNLCK : F_WRLCK,
	                      .l_start = LOCK_START,
	                      .l_len = LOCK_BYTES};

	if (!fcntl(fd_of(file), F_OFD_SETLK, &range))
		return SQLITE_OK;
	return errno == EAGAIN || errno == EACCES ? SQLITE_BUSY : SQLITE_IOERR_LOCK;
}

static int check_lock(sqlite3_file *file, int *is_reserved)
{
	(void)file;
	*is_reserved = false;
	return SQLITE_OK;
}

static int control_file(sqlite3_file *file, int operation, void *argument)
{
	(void)file, (void)operation, (void)argument;
	return SQLITE_NOTFOUND;
}

/* For the size of a sector and the device's features: SQLite then assumes the usual. */
static int nothing_special(sqlite3_file *file)
{
	(void)file;
	return 0;
}

static const sqlite3_io_methods methods = {
	.iVersion = 1,
	.xClose = close_file,
	.xRead = read_file,
	.xWrite = write_file,
	.xTruncate = truncate_file,
	.xSync = sync_file,
	.xFileSize = size_file,
	.xLock = lock_file,
	.xUnlock = lock_file,
	.xCheckReservedLock = check_lock,
	.xFileControl = control_file,
	.xSectorSize = nothing_special,
	.xDeviceCharacteristics = nothing_special,
};

static int open_file(sqlite3_vfs *base, const char *name, sqlite3_file *file, int flags,
                     int *out_flags)
{
	struct database_vfs *vfs = base->pAppData;
	int fd = flags & SQLITE_OPEN_MAIN_DB ? vfs->fd : -EINVAL;

	(void)name;
	if (flags & SQLITE_OPEN_MAIN_JOURNAL)
		fd = vfs->journal_fd = vfs->journal_fd >= 0
		                               ? vfs->journal_fd
		                               : vfs->file->act(vfs->file, FILE_CREATE_JOURNAL);
	*(struct open_file *)file = (struct open_file){{fd < 0 ? NULL : &methods}, fd};
	if (out_flags)
		*out_flags = flags;
	errno = fd < 0 ? -fd : 0;
	return fd < 0 ? SQLITE_CANTOPEN : SQLITE_OK;
}

static bool is_journal(const struct database_vfs *vfs, const char *name)
{
	return vfs->journal_fd >= 0 && g_str_has_suffix(name, "-journal");
}

static int delete_file(sqlite3_vfs *base, const char *name, int syncs_folder)
{
	struct database_vfs *vfs = base->pAppData;

	(void)syncs_folder;
	if (!is_journal(vfs, name))
		return SQLITE_OK;
	errno = -vfs->file->act(vfs->file, FILE_REMOVE_JOURNAL);
	if (errno)
		return SQLITE_IOERR_DELETE;
	close_fd(&vfs->journal_fd);
	vfs->journal_fd = -1;
	return SQLITE_OK;
}

/* A journal that someone else has put there is never played back. */
static int find_file(sqlite3_vfs *base, const char *name, int flags, int *exists)
{
	(void)flags;
	*exists = is_journal(base->pAppData, name);
	return SQLITE_OK;
}

static int keep_name(sqlite3_vfs *base, const char *name, int bytes, char *out)
{
	(void)base;
	g_strlcpy(out, name, bytes);
	return SQLITE_OK;
}

struct database_vfs *database_vfs__new(struct recording_file *file, int fd)
{
	struct database_vfs *vfs = g_new(struct database_vfs, 1);

	/* The default one lends its clock, its sleep and its random numbers. */
	*vfs = (struct database_vfs){
		.base = *sqlite3_vfs_find(NULL), .file = file, .fd = fd, .journal_fd = -1};
	g_snprintf(vfs->name, sizeof(vfs->name), "recording-%d", fd);
	vfs->base.zName = vfs->name;
	vfs->base.pAppData = vfs;
	vfs->base.szOsFile = sizeof(struct open_file);
	vfs->base.xOpen = open_file;
	vfs->base.xDelete = delete_file;
	vfs->base.xAccess = find_file;
	vfs->base.xFullPathname = keep_name;
	sqlite3_vfs_register(&vfs->base, false);
	return vfs;
}

void database_vfs__free(struct database_vfs *vfs)
{
	if (!vfs)
		return;
	sqlite3_vfs_unregister(&vfs->base);
	close_fd(&vfs->journal_fd);
	close_fd(&vfs->fd);
	g_free(vfs);
}

int database_vfs__open(struct database_vfs *vfs, sqlite3 **db)
{
	return sqlite3_open_v2("recording", db, SQLITE_OPEN_READWRITE, vfs->name);
}

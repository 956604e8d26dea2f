#include "cli/file_owner.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/credentials.h"

/* It stands in for root's group, which the file may have. */
#define OVERFLOW_GID 65534

static int check_access(void *path)
{
	return faccessat(AT_FDCWD, path, R_OK, AT_EACCESS);
}

bool file_owner__can_read(struct file_owner owner, const char *path)
{
	g_autoptr(GArray) groups = array_of(gid_t);

	return !credentials__open_as(&(struct credentials){owner.uid, owner.gid, groups},
	                             check_access, (void *)path);
}

struct file_owner file_owner__find(const char *path)
{
	struct file_owner owner;
	struct stat status;

	if (geteuid() || stat(path, &status) || !status.st_uid)
		return (struct file_owner){0};
	owner = (struct file_owner){status.st_uid, status.st_gid ?: OVERFLOW_GID};
	return file_owner__can_read(owner, path) ? owner : (struct file_owner){0};
}

int file_owner__become(struct file_owner owner, const char *path, struct error *error)
{
	g_autoptr(GArray) groups = array_of(gid_t);

	if (!owner.uid ||
	    (credentials__become(&(struct credentials){owner.uid, owner.gid, groups}) &&
	     credentials__drop_capabilities(0)))
		return 0;
	return error__set(error, errno, "Run it without sudo.", "cannot become the owner of %s: %s",
	                  path, g_strerror(errno));
}

/* Lets SQLite write a recording through descriptors. Its own file layer would go by paths. */
#pragma once

#include <sqlite3.h>

#include "record/recording_file.h"

struct database_vfs;

/* Takes the descriptor over. The file must outlive the result, and that the connection. */
struct database_vfs *database_vfs__new(struct recording_file *file, int fd);
void database_vfs__free(struct database_vfs *vfs);
/* Returns SQLite's status. The connection must be closed even if this fails. */
int database_vfs__open(struct database_vfs *vfs, sqlite3 **db);

/* How to name this program in a command that the user is to run. */
#pragma once

/* "sudo" and the full path, since sudo has a PATH of its own. It is quoted where a shell needs it.
 */
const char *program__with_sudo(void);
/* A remedy for missing privileges, with that command. */
const char *program__privileges_remedy(void);

// Starts a process that the program cannot notice. It raises no SIGCHLD, wait() never finds it, no
// fork handlers run, and it holds none of the program's files open.
#pragma once

#include <sys/types.h>

// The socket becomes the new process's standard input. If the process cannot start, its end of the
// socket just closes. Returns the process id, or 0 if that is not known.
pid_t spawn_unseen(char **arguments, char **environment, const char *directory, int socket);

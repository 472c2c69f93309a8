// Starting a process that the program cannot notice: no SIGCHLD, nothing for wait(), no fork
// handlers, and none of its files held open.
#pragma once

#include <sys/types.h>

// The socket becomes the new process's standard input. If it cannot start, the socket just closes.
// Returns its process id, or 0 if that is not known.
pid_t spawn_unseen(char **arguments, char **environment, int socket);

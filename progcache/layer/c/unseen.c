#include "unseen.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 256 * 1024, USUAL_DESCRIPTORS = 1024 };

struct plan {
    char **arguments, **environment;
    int socket;
    bool stays;
    pid_t helper; // the parent sees this only if the go-between shares its memory
    posix_spawnattr_t attributes;
};

// The C library's internal name for clone(). Sanitizers wrap clone() and mistake it for a fork.
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);

// The next two functions make raw system calls, also to get past sanitizers: the descriptors that
// they change are the child's copies, not the program's.
static void close_from(unsigned first) {
#ifdef SYS_close_range
    if (!syscall(SYS_close_range, first, ~0U, 0))
        return;
#endif
    for (unsigned number = first; number < USUAL_DESCRIPTORS; number++)
        syscall(SYS_close, number); // the helper closes the rest
}

static void keep_only(int socket) {
    syscall(SYS_dup3, socket, STDIN_FILENO, 0);
    syscall(SYS_fcntl, STDIN_FILENO, F_SETFD, 0);
    close_from(STDOUT_FILENO);
    syscall(SYS_openat, AT_FDCWD, "/dev/null", O_WRONLY);
    syscall(SYS_dup3, STDOUT_FILENO, STDERR_FILENO, 0);
}

// A child that is made without an exit signal, and never calls exec, is hidden from wait().
// So such a child, the go-between, starts the helper on the program's behalf.
static int go_between(void *argument) {
    struct plan *plan = argument;
    setsid(); // Ctrl-C is for the program
    keep_only(plan->socket);
    if (plan->stays)
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    posix_spawn(&plan->helper, plan->arguments[0], NULL, &plan->attributes, plan->arguments,
                plan->environment);
    close_from(STDIN_FILENO);
    while (plan->stays && wait(NULL) > 0) {
    }
    return 0;
}

// True if orphans become this process's children, as for the first process of a container. The
// go-between must then stay, because wait() would find an orphaned helper.
static bool adopts_orphans(void) {
    int adopts = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &adopts);
    return adopts || getpid() == 1;
}

pid_t spawn_unseen(char **arguments, char **environment, int socket) {
    struct plan plan = {.arguments = arguments,
                        .environment = environment,
                        .socket = socket,
                        .stays = adopts_orphans()};
    char *stack = malloc(STACK_BYTES);
    if (!stack)
        return 0;
    sigset_t all, none, before;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&plan.attributes);
    posix_spawnattr_setsigdefault(&plan.attributes, &all);
    posix_spawnattr_setsigmask(&plan.attributes, &none);
    posix_spawnattr_setflags(&plan.attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    pthread_sigmask(SIG_SETMASK, &all, &before); // no signal handler may run in the go-between
    int flags = plan.stays ? 0 : CLONE_VM | CLONE_VFORK;
    pid_t child = __clone(go_between, stack + STACK_BYTES, flags, &plan);
    if (child > 0 && !plan.stays)
        waitpid(child, NULL, __WALL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    posix_spawnattr_destroy(&plan.attributes);
    free(stack);
    return plan.helper;
}

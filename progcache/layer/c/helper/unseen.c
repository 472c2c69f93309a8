#include "helper/unseen.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

#include "buffer.h"

enum { STACK_BYTES = 256 * 1024, USUAL_DESCRIPTORS = 1024, RANGES = 4096 };

struct range {
    uintptr_t start, end;
    bool is_shared;
};

// All the memory that a go-between needs once it has started the helper.
struct room {
    char stack[STACK_BYTES];
    struct range unneeded[RANGES + 1]; // ends with an empty one
};

struct plan {
    char **arguments, **environment;
    const char *directory;
    int socket;
    bool stays;
    const struct room *room;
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

static void add_range(struct room *room, int *count, struct range range) {
    if (range.start < range.end && *count < RANGES)
        room->unneeded[(*count)++] = range;
}

// Lists the program's data: its writable memory, except the room and the variables of libraries.
static void list_unneeded(struct room *room) {
    struct buffer maps = {0};
    append_file(&maps, "/proc/self/maps");
    uintptr_t first = (uintptr_t)room, last = first + sizeof *room;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), after = (last + page - 1) / page * page;
    char *line = extend(&maps, 1) ? maps.data : NULL;
    for (int count = 0; line && strchr(line, '\n'); line = strchr(line, '\n') + 1) {
        char *rest = NULL;
        uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
        bool is_shared = rest[4] == 's', has_file = rest[strcspn(rest, "/\n")] == '/';
        if (rest[2] == 'w' && (is_shared || !has_file)) {
            add_range(room, &count, (struct range){start, end < first ? end : first, is_shared});
            add_range(room, &count, (struct range){start > after ? start : after, end, is_shared});
        }
    }
    discard(&maps);
}

// A go-between that stays is a fork, and would keep all the memory that the program has now. So it
// gives that back first. The C library's state goes with it, which leaves only raw system calls.
__attribute__((noreturn, noinline, no_sanitize("address", "thread", "undefined"))) static void
stay(const struct range *unneeded) {
    for (; unneeded->end; unneeded++)
        syscall(unneeded->is_shared ? SYS_munmap : SYS_madvise, unneeded->start,
                unneeded->end - unneeded->start, MADV_DONTNEED);
    while (true)
        if (syscall(SYS_wait4, -1, NULL, 0, NULL) < 0)
            syscall(SYS_exit, 0);
}

// A child that is made without an exit signal, and never calls exec, is hidden from wait().
// So such a child, the go-between, starts the helper on the program's behalf.
static int go_between(void *argument) {
    struct plan *plan = argument;
    setsid(); // Ctrl-C is for the program
    keep_only(plan->socket);
    syscall(SYS_chdir, plan->directory); // if it is gone, the current one will do
    if (plan->stays)
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    posix_spawn(&plan->helper, plan->arguments[0], NULL, &plan->attributes, plan->arguments,
                plan->environment);
    close_from(STDIN_FILENO);
    if (plan->stays)
        stay(plan->room->unneeded);
    return 0;
}

// True if orphans become this process's children, as for the first process of a container. The
// go-between must then stay, because wait() would find an orphaned helper.
static bool adopts_orphans(void) {
    int adopts = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &adopts);
    return adopts || getpid() == 1;
}

// Before glibc 2.25, clone() with shared memory overwrites the calling thread's id.
static bool can_share_memory(void) {
#ifdef __GLIBC__
    return strverscmp(gnu_get_libc_version(), "2.25") >= 0;
#else
    return true;
#endif
}

// An old posix_spawn fails if it is asked to reset a signal that is not among these.
static sigset_t resettable_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    for (int number = 1; number <= SIGRTMAX; number++)
        if (number != SIGKILL && number != SIGSTOP && (number <= SIGSYS || number >= SIGRTMIN))
            sigaddset(&signals, number);
    return signals;
}

pid_t spawn_unseen(char **arguments, char **environment, const char *directory, int socket) {
    struct plan plan = {.arguments = arguments,
                        .environment = environment,
                        .directory = directory,
                        .socket = socket,
                        .stays = adopts_orphans()};
    struct room *room =
        mmap(NULL, sizeof *room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return 0;
    plan.room = room;
    if (plan.stays)
        list_unneeded(room);
    sigset_t all, none, before, resettable = resettable_signals();
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&plan.attributes);
    posix_spawnattr_setsigdefault(&plan.attributes, &resettable);
    posix_spawnattr_setsigmask(&plan.attributes, &none);
    // Without the last flag an old glibc forks, and so runs handlers that wait for our locks.
    posix_spawnattr_setflags(&plan.attributes,
                             POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_USEVFORK);

    pthread_sigmask(SIG_SETMASK, &all, &before); // no signal handler may run in the go-between
    int flags = plan.stays || !can_share_memory() ? 0 : CLONE_VM | CLONE_VFORK;
    pid_t child = __clone(go_between, room->stack + STACK_BYTES, flags, &plan);
    if (child > 0 && !plan.stays)
        waitpid(child, NULL, __WALL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    posix_spawnattr_destroy(&plan.attributes);
    munmap(room, sizeof *room);
    return plan.helper;
}

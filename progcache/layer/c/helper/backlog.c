#include "helper/backlog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "locks.h"

enum { STEP_MILLISECONDS = 10 };

static struct socket helper;
static atomic_int backlog;
static _Atomic double due_by;

static void begin_as_child(void) {
    backlog = 0; // the parent waits for its own builds, and a child leaves none to the helper
}

__attribute__((constructor)) static void prepare(void) {
    pthread_atfork(NULL, NULL, begin_as_child);
}

void begin_backlog(struct socket control) {
    backlog = 0;
    helper = control;
    fcntl(helper.number, F_SETFL, O_NONBLOCK);
}

// Reads what the helper has sent. Returns whether there is more to wait for.
static bool is_behind(void) {
    while (backlog > 0 && is_ours(helper)) {
        char counted = 0;
        ssize_t size = read(helper.number, &counted, 1);
        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        backlog--;
    }
    return false;
}

// Under the lock, no other thread can close the socket between the check and the read.
static int current_backlog(void) {
    take_lock(HELPER_LOCK);
    int count = is_behind() ? backlog : 0;
    give_lock(HELPER_LOCK);
    return count;
}

void add_to_backlog(void) {
    (void)current_backlog(); // or the socket would fill up
    due_by = now() + LAYER_COUNT_SECONDS;
    backlog++;
}

bool is_backlog_full(void) {
    return current_backlog() >= LAYER_BACKLOG;
}

// The end of a container, a service or a batch job kills the helper with the program. exit() may be
// called by a signal handler, so this takes no lock. Long after a build, it makes no system call.
__attribute__((destructor)) static void wait_for_backlog(void) {
    while (backlog > 0 && now() < due_by && is_behind())
        poll(&(struct pollfd){helper.number, POLLIN, 0}, 1, STEP_MILLISECONDS);
}

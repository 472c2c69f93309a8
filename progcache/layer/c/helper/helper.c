#include "helper/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "helper/backlog.h"
#include "helper/callers.h"
#include "helper/confined.h"
#include "helper/installation.h"
#include "helper/permit.h"
#include "helper/report.h"
#include "helper/unseen.h"
#include "locks.h"
#include "steering.h"

static const struct buffer *first_variables;
static struct installation installation;
// A relative path in a setting begins here, however late the helper starts.
static char *first_directory;
static atomic_bool waits_for_a_build;
static struct socket control;
static atomic_bool is_confined, is_a_fork;
static atomic_bool has_lived; // some helper has sent a message, or has at least taken its time
static atomic_bool has_ended_at_once;
static pid_t helper;
static double pause_seconds, paused_until; // before the next helper is started
static atomic_uint channels;
static bool descriptors_are_short;

static void begin_as_child(void) {
    is_a_fork = true;
    channels = 0; // the open channels belong to threads that the child does not have
}

static void prepare(void) {
    installation = find_installation();
    prepare_report();
    if (is_turned_off() || is_confined_and_excluded()) {
        report_uncached(is_turned_off() ? "PROGCACHE_DISABLE is set"
                                        : "PROGCACHE_EXCLUDE names it");
        return;
    }
    first_variables = prepare_steering();
    first_directory = getcwd(NULL, 0);
    pthread_atfork(NULL, NULL, begin_as_child);
}

bool prepare_helper(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    return installation.python && installation.imports && first_variables &&
           !first_variables->failed;
}

// A helper that ends before its first word means that the installation was changed or removed.
static void warn_of_stale_installation(void) {
    static atomic_bool has_warned;
    if (atomic_exchange(&has_warned, true))
        return;
    print_warning(
        installation.is_machine_wide
            ? "nothing is cached, because the Python that " LAYER_MACHINE_FILE
              " names cannot run progcache; `progcache doctor` says more"
            : "nothing is cached, because the Python that _PROGCACHE_PYTHON names cannot run "
              "progcache; `progcache doctor` says more");
}

void report_no_answer(void) {
    if (has_ended_at_once && !has_lived)
        warn_of_stale_installation();
    report_uncached(is_confined
                        ? "its seccomp filter may forbid the start of the layer's helper"
                        : "the layer's helper did not answer, or few descriptors were left");
}

// The layer's end gets a high number. Otherwise it could take the number of a standard output that
// the program has closed, and the program would print into the socket.
static bool make_pair(int type, int pair[2]) {
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair))
        return false;
    int moved = fcntl(pair[0], F_DUPFD_CLOEXEC, 100);
    if (moved < 0)
        moved = fcntl(pair[0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(pair[0]);
    pair[0] = moved;
    if (moved < 0)
        close(pair[1]);
    return moved >= 0;
}

static void start(int socket) {
    static char boot[] = "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1].split(':'); "
                         "from progcache.layer.start import main; main()";
    char *arguments[] = {installation.python, "-I", "-S", "-c", boot, installation.imports, NULL};
    struct buffer variables = {0};
    const char *end = first_variables->data + first_variables->size;
    for (char *variable = first_variables->data; variable < end; variable += strlen(variable) + 1)
        if (strncmp(variable, "LD_", strlen("LD_")) != 0) // those choose the program's libraries
            append(&variables, &variable, sizeof variable);
    if (installation.libraries)
        append(&variables, &installation.libraries, sizeof installation.libraries);
    if (extend(&variables, sizeof(char *)))
        helper = spawn_unseen(arguments, (char **)variables.data,
                              first_directory ? first_directory : ".", socket);
    discard(&variables);
}

static bool ensure_helper(void) {
    int pair[2];
    if (is_ours(control))
        return true;
    is_confined = has_own_filter();
    if (is_confined || now() < paused_until || !make_pair(SOCK_SEQPACKET, pair))
        return false;
    control = own_socket(pair[0]);
    begin_backlog(control);
    start(pair[1]);
    close(pair[1]);
    return true;
}

static void start_unless_permitted(void) {
    static atomic_bool has_looked;
    if (!waits_for_a_build && !atomic_exchange(&has_looked, true)) {
        struct buffer callers = callers_now();
        if (leave_for(&callers) == MAY_COUNT)
            waits_for_a_build = true;
        discard(&callers);
    }
    take_lock(HELPER_LOCK);
    if (!waits_for_a_build)
        ensure_helper();
    give_lock(HELPER_LOCK);
}

void start_helper_early(void) {
    if (!installation.is_machine_wide)
        start_unless_permitted();
}

void start_helper_for_a_context(void) {
    static atomic_bool has_had_a_context;
    if (installation.is_machine_wide && !atomic_exchange(&has_had_a_context, true))
        start_unless_permitted();
}

void start_helper_only_for_builds(void) {
    waits_for_a_build = true;
}

static bool hand_over(int socket) {
    union {
        char bytes[CMSG_SPACE(sizeof socket)];
        struct cmsghdr header;
    } rights = {{0}};
    struct iovec one_byte = {"c", 1};
    struct msghdr message = {.msg_iov = &one_byte,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    rights.header.cmsg_len = CMSG_LEN(sizeof socket);
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &socket, sizeof socket);
    return sendmsg(control.number, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

// The first failure costs no pause: a helper that was killed is replaced at once.
static void give_helper_up(bool has_cost_a_wait) {
    if (is_ours(control))
        close(control.number); // the helper exits when it sees this, if it ever runs again
    control = (struct socket){0};
    if (has_cost_a_wait && pause_seconds < LAYER_FIRST_PAUSE_SECONDS)
        pause_seconds = LAYER_FIRST_PAUSE_SECONDS;
    paused_until = now() + pause_seconds;
    pause_seconds = pause_seconds > 0 ? 4 * pause_seconds : LAYER_FIRST_PAUSE_SECONDS;
    if (pause_seconds > LAYER_LONGEST_PAUSE_SECONDS)
        pause_seconds = LAYER_LONGEST_PAUSE_SECONDS;
}

// New descriptors get the lowest free number, so a high one shows that few are left.
static bool is_among_the_last(int descriptor) {
    struct rlimit limit;
    return !getrlimit(RLIMIT_NOFILE, &limit) &&
           (rlim_t)descriptor + LAYER_SPARE_DESCRIPTORS >= limit.rlim_cur;
}

bool open_channel(struct channel *channel) {
    int pair[2];
    bool open = false;
    // The lock also blocks a fork, whose copy of the helper's end would hide the helper's death.
    take_lock(HELPER_LOCK);
    if (!(channels && descriptors_are_short) && make_pair(SOCK_STREAM, pair)) {
        descriptors_are_short = is_among_the_last(pair[1]); // the driver needs the rest
        while (!open && ensure_helper()) {
            open = hand_over(pair[1]);
            if (!open && errno == EAGAIN) // the helper's queue is full, so skip the cache this time
                break;
            if (!open) {
                has_ended_at_once = true;
                give_helper_up(false);
            }
        }
        close(pair[1]);
        if (!open)
            close(pair[0]);
        else
            channels++;
        *channel = (struct channel){
            .socket = own_socket(pair[0]), .helper = helper, .is_of_a_fork = is_a_fork};
    }
    give_lock(HELPER_LOCK);
    return open;
}

void close_channel(struct channel *channel) {
    if (channel->has_spoken || channel->timed_out)
        has_lived = true;
    else if (channel->has_hung_up)
        has_ended_at_once = true;
    if (is_ours(channel->socket)) {
        shutdown(channel->socket.number, SHUT_RDWR); // a forked process may have a copy
        close(channel->socket.number);
    }
    take_lock(HELPER_LOCK);
    if (channels) // a fork has set it to 0
        channels--;
    if (channel->timed_out && channel->helper == helper && control.inode)
        give_helper_up(true);
    else if (channel->has_answered)
        pause_seconds = 0;
    give_lock(HELPER_LOCK);
}

bool is_conversing(void) {
    return channels;
}

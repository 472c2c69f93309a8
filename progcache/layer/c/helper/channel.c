#include "helper/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

enum { STEP_MILLISECONDS = 100, FIRST_PART_BYTES = 4096 };

struct header {
    uint32_t protocol, kind, size;
};

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

struct socket own_socket(int number) {
    struct stat found;
    bool is_socket = number >= 0 && !fstat(number, &found) && S_ISSOCK(found.st_mode);
    return (struct socket){number, is_socket ? found.st_ino : 0};
}

bool is_ours(struct socket socket) {
    return socket.inode && own_socket(socket.number).inode == socket.inode;
}

static bool is_stopped(pid_t process) {
    char path[32];
    struct buffer status = {0};
    if (process && snprintf(path, sizeof path, "/proc/%d/stat", process) > 0)
        append_file(&status, path);
    const char *name_end = extend(&status, 3) ? strrchr(status.data, ')') : NULL;
    bool found = name_end && (name_end[2] == 'T' || name_end[2] == 't');
    discard(&status);
    return found;
}

// Sends or receives all the bytes. It waits in short steps and caps what each adds to the timeouts,
// so that time in which this process was frozen too does not count against the helper.
static bool transfer(struct channel *channel, char *data, size_t size, short direction) {
    double silence = 0, stopped = 0;
    int socket = channel->socket.number;
    while (size) {
        if (!is_ours(channel->socket))
            return false;
        ssize_t moved = direction == POLLIN ? recv(socket, data, size, MSG_DONTWAIT)
                                            : send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
            continue;
        }
        channel->has_hung_up = !moved || errno == EPIPE || errno == ECONNRESET;
        if (!moved || (errno != EAGAIN && errno != EINTR))
            return false;
        channel->timed_out = silence > LAYER_SILENCE_SECONDS || stopped > LAYER_STOPPED_SECONDS;
        if (channel->timed_out)
            return false;
        double start = now();
        int ready = poll(&(struct pollfd){socket, direction, 0}, 1, STEP_MILLISECONDS);
        double step = now() - start;
        step = step < 2e-3 * STEP_MILLISECONDS ? step : 2e-3 * STEP_MILLISECONDS;
        silence += step;
        channel->waited += step;
        if (!ready)
            stopped = is_stopped(channel->helper) ? stopped + step : 0;
    }
    return true;
}

// The header goes with the body's start, so that a short message wakes the helper only once.
bool send_message(struct channel *channel, enum message_kind kind, const struct buffer *body) {
    struct {
        struct header header;
        char start[FIRST_PART_BYTES];
    } first;
    size_t size = body->size < sizeof first.start ? body->size : sizeof first.start;
    first.header = (struct header){PROTOCOL, kind, (uint32_t)body->size};
    if (size)
        memcpy(first.start, body->data, size);
    return !body->failed &&
           transfer(channel, (char *)&first, sizeof first.header + size, POLLOUT) &&
           (size == body->size || transfer(channel, body->data + size, body->size - size, POLLOUT));
}

uint32_t receive_message(struct channel *channel, struct buffer *body) {
    channel->waited = 0;
    struct header header;
    do {
        discard(body);
        channel->timed_out = channel->waited > LAYER_WAIT_SECONDS;
        if (channel->timed_out || !transfer(channel, (char *)&header, sizeof header, POLLIN) ||
            header.protocol != PROTOCOL || !extend(body, header.size) ||
            !transfer(channel, body->data, body->size, POLLIN))
            return 0;
        channel->has_spoken = true;
    } while (header.kind == WAIT);
    channel->has_answered |= header.kind == DONE || header.kind == OFFER;
    return header.kind;
}

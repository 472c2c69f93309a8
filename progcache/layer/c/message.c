#include "message.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { STEP_MILLISECONDS = 100 };

struct header {
    uint32_t protocol, kind, size;
};

void *extend(struct buffer *buffer, size_t size) {
    buffer->failed |= size > LAYER_MESSAGE_BYTES - buffer->size;
    if (!buffer->failed && buffer->size + size >= buffer->capacity) {
        size_t capacity = 2 * buffer->size + size + 64;
        char *data = realloc(buffer->data, capacity);
        buffer->failed = !data;
        if (data) {
            buffer->data = data;
            buffer->capacity = capacity;
        }
    }
    if (buffer->failed)
        return NULL;
    buffer->size += size;
    return memset(buffer->data + buffer->size - size, 0, size);
}

void append(struct buffer *buffer, const void *data, size_t size) {
    void *room = extend(buffer, size);
    if (room && size)
        memcpy(room, data, size);
}

void put_number(struct buffer *buffer, size_t number) {
    uint32_t narrow = (uint32_t)number;
    append(buffer, &narrow, sizeof narrow);
}

void put_bytes(struct buffer *buffer, const void *data, size_t size) {
    put_number(buffer, size);
    append(buffer, data, size);
}

void put_text(struct buffer *buffer, const char *text) {
    put_bytes(buffer, text, text ? strlen(text) : 0);
}

void put_buffer(struct buffer *buffer, const struct buffer *part) {
    buffer->failed |= part->failed;
    put_bytes(buffer, part->data, part->size);
}

void append_file(struct buffer *buffer, const char *path) {
    char block[4096];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file >= 0;
    while (size > 0 && !buffer->failed) {
        size = TEMP_FAILURE_RETRY(read(file, block, sizeof block));
        append(buffer, block, size > 0 ? (size_t)size : 0);
    }
    if (file >= 0)
        close(file);
}

void discard(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}

struct reader reader_of(const struct buffer *buffer) {
    return (struct reader){buffer->data, buffer->size, buffer->failed};
}

static struct reader take(struct reader *reader, size_t size) {
    reader->failed |= size > reader->size;
    if (reader->failed || !size)
        return (struct reader){"", 0, reader->failed};
    reader->data += size;
    reader->size -= size;
    return (struct reader){reader->data - size, size, false};
}

uint32_t take_number(struct reader *reader) {
    uint32_t number = 0;
    struct reader bytes = take(reader, sizeof number);
    memcpy(&number, bytes.data, bytes.size);
    return number;
}

struct reader take_bytes(struct reader *reader) {
    return take(reader, take_number(reader));
}

const char *take_text(struct reader *reader) {
    struct reader bytes = take_bytes(reader);
    reader->failed |= !bytes.size || bytes.data[bytes.size - 1];
    return reader->failed ? "" : bytes.data;
}

bool has_more(const struct reader *reader) {
    return reader->size && !reader->failed;
}

bool is_finished(const struct reader *reader) {
    return !reader->size && !reader->failed;
}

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

bool send_message(struct channel *channel, enum message_kind kind, const struct buffer *body) {
    struct header header = {PROTOCOL, kind, (uint32_t)body->size};
    return !body->failed && transfer(channel, (char *)&header, sizeof header, POLLOUT) &&
           transfer(channel, body->data, body->size, POLLOUT);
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
    } while (header.kind == WAIT);
    channel->has_answered |= header.kind == DONE;
    return header.kind;
}

#include "message.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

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

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

// Never blocks for longer than the limit, however often a signal interrupts it.
static bool transfer(struct channel *channel, char *data, size_t size, short direction) {
    double deadline = now() + LAYER_SILENCE_SECONDS;
    while (size) {
        ssize_t moved = direction == POLLIN
                            ? recv(channel->socket, data, size, MSG_DONTWAIT)
                            : send(channel->socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
            continue;
        }
        if (!moved || (errno != EAGAIN && errno != EINTR))
            return false;
        double left = deadline - now();
        channel->timed_out = left <= 0;
        if (channel->timed_out)
            return false;
        poll(&(struct pollfd){channel->socket, direction, 0}, 1, (int)(left * 1000) + 1);
    }
    return true;
}

bool send_message(struct channel *channel, enum message_kind kind, const struct buffer *body) {
    struct header header = {PROTOCOL, kind, (uint32_t)body->size};
    return !body->failed && transfer(channel, (char *)&header, sizeof header, POLLOUT) &&
           transfer(channel, body->data, body->size, POLLOUT);
}

uint32_t receive_message(struct channel *channel, struct buffer *body) {
    double deadline = now() + LAYER_WAIT_SECONDS;
    struct header header;
    do {
        discard(body);
        channel->timed_out = now() > deadline;
        if (channel->timed_out || !transfer(channel, (char *)&header, sizeof header, POLLIN) ||
            header.protocol != PROTOCOL || !extend(body, header.size) ||
            !transfer(channel, body->data, body->size, POLLIN))
            return 0;
    } while (header.kind == WAIT);
    return header.kind;
}

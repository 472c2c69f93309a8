#include "buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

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
    if (file < 0)
        return;
    ssize_t size = 0;
    while (!buffer->failed && (size = TEMP_FAILURE_RETRY(read(file, block, sizeof block))) > 0)
        append(buffer, block, (size_t)size);
    close(file);
}

bool write_at_end(int file, struct reader bytes) {
    struct rlimit limit; // a write past it kills the program, and others may append first
    off_t end = lseek(file, 0, SEEK_END);
    return !bytes.failed && end >= 0 && !getrlimit(RLIMIT_FSIZE, &limit) &&
           (rlim_t)end + bytes.size <= limit.rlim_cur / 2 &&
           TEMP_FAILURE_RETRY(write(file, bytes.data, bytes.size)) == (ssize_t)bytes.size;
}

void discard(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void add_item(struct buffer *list, const void *item) {
    append(list, &item, sizeof item);
}

uint32_t item_count(const struct buffer *list) {
    return (uint32_t)(list->size / sizeof(void *));
}

void *item_at(const struct buffer *list, uint32_t index) {
    return index < item_count(list) ? ((void **)list->data)[index] : NULL;
}

int index_of(const struct buffer *list, const void *item) {
    for (uint32_t index = 0; index < item_count(list); index++)
        if (item_at(list, index) == item)
            return (int)index;
    return -1;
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

bool is_equal(struct reader bytes, const struct buffer *other) {
    return !bytes.failed && !other->failed && bytes.size == other->size &&
           (!bytes.size || !memcmp(bytes.data, other->data, bytes.size));
}

bool has_more(const struct reader *reader) {
    return reader->size && !reader->failed;
}

bool is_finished(const struct reader *reader) {
    return !reader->size && !reader->failed;
}

// Bytes that are written or read as the fields of a message, or that hold a list of pointers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes being written. `failed` stays set after any failure, so one check at the end is enough.
struct buffer {
    char *data;
    size_t size, capacity;
    bool failed;
};

// Bytes being read. Reading past the end gives zeros or empty values, and sets `failed` for good.
struct reader {
    const char *data;
    size_t size;
    bool failed;
};

void *extend(struct buffer *buffer, size_t size); // returns the added bytes, zeroed, or NULL
void append(struct buffer *buffer, const void *data, size_t size);
void put_number(struct buffer *buffer, size_t number);
void put_bytes(struct buffer *buffer, const void *data, size_t size);
void put_text(struct buffer *buffer, const char *text); // without its NUL; NULL is sent as ""
void put_buffer(struct buffer *buffer, const struct buffer *part);
void append_file(struct buffer *buffer, const char *path); // as much as can be read
bool write_at_end(int file, struct reader bytes);          // `file` is open for appending
void discard(struct buffer *buffer);

void add_item(struct buffer *list, const void *item);
uint32_t item_count(const struct buffer *list);
void *item_at(const struct buffer *list, uint32_t index);  // NULL past the end
int index_of(const struct buffer *list, const void *item); // -1 if it is not there

struct reader reader_of(const struct buffer *buffer);
uint32_t take_number(struct reader *reader);
struct reader take_bytes(struct reader *reader);
const char *take_text(struct reader *reader); // sent with its NUL; never NULL
bool is_equal(struct reader bytes, const struct buffer *other);
bool has_more(const struct reader *reader);
bool is_finished(const struct reader *reader);

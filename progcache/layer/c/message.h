// The messages between the layer and the helper. messages.py is the other end.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { PROTOCOL = 0x70630007 }; // "pc", and the version

enum message_kind {
    BEGIN = 1,
    REPLY,
    WAIT,
    COMPILE,
    LOAD,
    ASK,
    EXPORT,
    DONE,
    COMPILE_INPUT,
    MEMORY_MAP,
    FIND_SLOT,
    CALLERS,
    PRINT,
    HAS_ROOM
};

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
void discard(struct buffer *buffer);

struct reader reader_of(const struct buffer *buffer);
uint32_t take_number(struct reader *reader);
struct reader take_bytes(struct reader *reader);
const char *take_text(struct reader *reader); // sent with its NUL; never NULL
bool has_more(const struct reader *reader);
bool is_finished(const struct reader *reader);

// A socket of ours. The program may close it, and its number may then be another file's.
struct socket {
    int number;
    ino_t inode; // the kernel gives no other socket this one for a long time
};

struct socket own_socket(int number);
bool is_ours(struct socket socket);

struct channel {
    struct socket socket;
    pid_t helper; // 0 if unknown
    bool timed_out, has_answered;
    double waited; // seconds spent on the current message, less any time this process was frozen
};

double now(void); // monotonic, in seconds

bool send_message(struct channel *channel, enum message_kind kind, const struct buffer *body);
// Skips WAIT messages. Returns the kind of the next other message, or 0 on failure.
uint32_t receive_message(struct channel *channel, struct buffer *body);

// The socket over which the layer and the helper talk about a build. messages.py is the other end.
#pragma once

#include <sys/types.h>

#include "buffer.h"

enum { PROTOCOL = 0x7063000A }; // "pc", and the version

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
    OFFER,
    PRINT,
    HAS_ROOM
};

// A socket of ours. The program may close it, and its number may then be another file's.
struct socket {
    int number;
    ino_t inode; // the kernel gives no other socket this one for a long time
};

struct socket own_socket(int number);
bool is_ours(struct socket socket);

struct channel {
    struct socket socket;
    pid_t helper;      // 0 if unknown
    bool is_of_a_fork; // the helper may serve the parent and other children too
    bool timed_out, has_hung_up;
    bool has_spoken, has_answered; // it has sent any message; it has sent a result
    double waited; // seconds spent on the current message, less any time this process was frozen
};

double now(void); // monotonic, in seconds

bool send_message(struct channel *channel, enum message_kind kind, const struct buffer *body);
// Skips WAIT messages. Returns the kind of the next other message, or 0 on failure.
uint32_t receive_message(struct channel *channel, struct buffer *body);

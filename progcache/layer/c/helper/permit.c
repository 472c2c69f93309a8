#include "helper/permit.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value ? value : "";
}

// This is only where the store usually is. The helper leaves no permit if it lies elsewhere.
static struct buffer in_the_store(const char *name) {
    const char *base = variable("PROGCACHE_DIR"), *below = "/";
    if (!*base) {
        bool is_chosen = *variable("XDG_CACHE_HOME");
        base = variable(is_chosen ? "XDG_CACHE_HOME" : "HOME");
        below = is_chosen ? "/progcache/" : "/.cache/progcache/";
    }
    struct buffer path = {0};
    append(&path, base, strlen(base));
    append(&path, below, strlen(below));
    append(&path, name, strlen(name) + 1);
    return path;
}

// A permit holds for one store, one choice of settings, and one program. Under an interpreter, the
// program is the library that calls the loader: the rest of the stack differs from call to call.
static struct buffer holder_of(const struct buffer *callers) {
    static const char *const deciding[] = {
        "PROGCACHE_CONFIG",   "PROGCACHE_LOG",   "PROGCACHE_LOG_FILE", "PROGCACHE_MAX_SIZE",
        "PROGCACHE_READONLY", "XDG_CONFIG_DIRS", "XDG_CONFIG_HOME"};
    struct buffer holder = in_the_store("");
    for (size_t index = 0; index < sizeof deciding / sizeof *deciding; index++)
        put_text(&holder, variable(deciding[index]));
    for (size_t at = 0, taken = 0; at < callers->size && taken < 2;) {
        const char *path = callers->data + at;
        if (!at || !(strstr(path, "/libOpenCL") || strstr(path, "/libc.") ||
                     strstr(path, "/libpthread."))) {
            put_text(&holder, path);
            taken++;
        }
        at += strlen(path) + 1;
    }
    return holder;
}

// Programs share a fixed number of files, so that permits need no clearing away.
static struct buffer path_for(const struct buffer *holder) {
    uint32_t sum = 0;
    for (size_t at = 0; at < holder->size; at++)
        sum = 31 * sum + (unsigned char)holder->data[at];
    char name[64] = "";
    (void)snprintf(name, sizeof name, "progcache-permit-%u", sum % LAYER_PERMITS);
    return in_the_store(name);
}

void put_permit_names(struct buffer *message, const struct buffer *callers) {
    struct buffer holder = holder_of(callers), path = path_for(&holder);
    put_buffer(message, &path);
    put_buffer(message, &holder);
    discard(&path);
    discard(&holder);
}

// Opens a regular file that only this user may write, and frees its path. Returns -1 otherwise.
static int open_own(struct buffer path, int flags, struct stat *status) {
    int file = path.failed ? -1 : open(path.data, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    discard(&path);
    if (file >= 0 && (fstat(file, status) || !S_ISREG(status->st_mode) ||
                      status->st_uid != geteuid() || status->st_mode & (S_IWGRP | S_IWOTH))) {
        close(file);
        return -1;
    }
    return file;
}

struct permit {
    struct buffer content;
    struct reader stamp, own_binary, pass_through; // these point into `content`
    uint32_t journal_bytes;
};

// The caller discards the permit's content, even if it is not valid.
static enum leave read_permit(struct permit *permit, const struct buffer *callers) {
    struct buffer holder = holder_of(callers);
    struct stat status = {0}, config;
    int file = open_own(path_for(&holder), O_RDONLY, &status);
    bool is_valid = file >= 0 && extend(&permit->content, (size_t)status.st_size) &&
                    read(file, permit->content.data, permit->content.size) == status.st_size;
    if (file >= 0)
        close(file);
    struct reader fields = reader_of(&permit->content);
    is_valid &= is_equal(take_bytes(&fields), &holder);
    discard(&holder);
    permit->stamp = take_bytes(&fields);
    permit->journal_bytes = take_number(&fields);
    permit->own_binary = take_bytes(&fields);
    permit->pass_through = take_bytes(&fields);
    while (is_valid && has_more(&fields))
        is_valid = stat(take_text(&fields), &config) || config.st_ctime < status.st_mtime;
    if (!is_valid || !is_finished(&fields))
        return NO_PERMIT;
    return permit->journal_bytes ? MAY_COUNT : MUST_WAIT;
}

enum leave leave_for(const struct buffer *callers) {
    struct permit permit = {0};
    enum leave leave = read_permit(&permit, callers);
    discard(&permit.content);
    return leave;
}

enum leave count_by_permit(const struct buffer *callers, bool is_own_binary) {
    struct permit permit = {0};
    struct buffer start = {0};
    struct stat status = {0};
    enum leave leave = read_permit(&permit, callers);
    int journal = leave == MAY_COUNT
                      ? open_own(in_the_store("progcache-uses.log"), O_RDWR | O_APPEND, &status)
                      : -1;
    bool is_counted =
        journal >= 0 && status.st_size < permit.journal_bytes &&
        extend(&start, permit.stamp.size) && read(journal, start.data, start.size) > 0 &&
        is_equal(permit.stamp, &start) &&
        write_at_end(journal, is_own_binary ? permit.own_binary : permit.pass_through);
    if (journal >= 0)
        close(journal);
    discard(&start);
    discard(&permit.content);
    return leave == MAY_COUNT && !is_counted ? NO_PERMIT : leave;
}

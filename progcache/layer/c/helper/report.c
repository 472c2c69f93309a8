#include "helper/report.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *report;

void prepare_report(void) {
    const char *path = secure_getenv("_PROGCACHE_REPORT");
    report = path ? strdup(path) : NULL;
}

bool has_report(void) {
    return report;
}

static void add(struct buffer *line, const char *text) {
    append(line, text, strlen(text));
}

// Takes the line's first members, and frees them.
static void tell(struct buffer *line) {
    add(line, ", \"program\": \"a native program\", \"directory\": \"\", \"keys\": []}\n");
    int file = report ? open(report, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    bool is_told = file >= 0 && write_at_end(file, reader_of(line));
    if (file >= 0)
        close(file);
    if (report && !is_told)
        chmod(report, S_IRUSR); // a read-only report tells `run` that it is incomplete
    discard(line);
}

void report_uncached(const char *why) {
    struct buffer line = {0};
    add(&line, "{\"why\": \"");
    add(&line, why);
    add(&line, "\"");
    tell(&line);
}

// A pipe without a reader raises SIGPIPE, which must not reach the program.
void print_to(int stream, struct reader lines) {
    // If the stream was closed, a file with its number mostly has the flag FD_CLOEXEC.
    if (fcntl(stream, F_GETFD))
        return;
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    if (TEMP_FAILURE_RETRY(write(stream, lines.data, lines.size)) < 0 && errno == EPIPE)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void print_warning(const char *text) {
    const char *level = secure_getenv("PROGCACHE_LOG");
    if (level && (!strcasecmp(level, "off") || !strcasecmp(level, "error")))
        return;
    struct buffer line = {0};
    add(&line, "progcache: ");
    add(&line, text);
    add(&line, "\n");
    print_to(STDERR_FILENO, reader_of(&line));
    discard(&line);
}

void report_counted(const char *reason, const struct buffer *callers) {
    static const char digits[] = "0123456789abcdef";
    struct buffer line = {0};
    add(&line, "{\"why\": null, \"reason\": \"");
    add(&line, reason);
    add(&line, "\", \"callers\": \"");
    for (size_t at = 0; at < callers->size; at++) {
        unsigned char byte = (unsigned char)callers->data[at];
        append(&line, (char[]){digits[byte >> 4], digits[byte & 15]}, 2);
    }
    add(&line, "\"");
    tell(&line);
}

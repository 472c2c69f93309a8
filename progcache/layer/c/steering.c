#include "steering.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

// The same list as SETTINGS_FILES in system/environment.py.
static const char *const files[] = {"cl.cfg", "igdrcl.config", "neo.config"};
enum { FILES = sizeof files / sizeof *files };

static struct buffer first_variables, first_files[FILES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer changed; // names, each with a NUL

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void give_lock(void) {
    pthread_mutex_unlock(&lock);
}

static struct buffer variables_now(void) {
    struct buffer copy = {0};
    for (char **variable = environ; variable && *variable; variable++)
        append(&copy, *variable, strlen(*variable) + 1);
    return copy;
}

// Returns the file's name and content, or an empty buffer if there is no such file.
static struct buffer file_now(const char *name) {
    struct buffer copy = {0}, content = {0};
    struct stat found;
    if (!stat(name, &found) && S_ISREG(found.st_mode)) {
        append_file(&content, name);
        put_text(&copy, name);
        put_buffer(&copy, &content);
        discard(&content);
    }
    return copy;
}

const struct buffer *prepare_steering(void) {
    first_variables = variables_now();
    for (int place = 0; place < FILES; place++)
        first_files[place] = file_now(files[place]);
    pthread_atfork(take_lock, give_lock, give_lock);
    return &first_variables;
}

// Searches `texts` for `text`, from offset `start`. Returns the offset just past it, or 0.
static size_t after(const struct buffer *texts, size_t start, const char *text, size_t size) {
    for (size_t at = start; at < texts->size; at += strlen(texts->data + at) + 1)
        if (!strncmp(texts->data + at, text, size) && !texts->data[at + size])
            return at + size + 1;
    return 0;
}

static void note(const char *name, size_t size) {
    if (!changed.failed && !after(&changed, 0, name, size)) {
        append(&changed, name, size);
        append(&changed, "", 1);
    }
}

// Variables mostly keep their order, so each search begins where the last one ended.
static void note_missing(const struct buffer *these, const struct buffer *others) {
    size_t next = 0;
    for (size_t at = 0; at < these->size; at += strlen(these->data + at) + 1) {
        const char *variable = these->data + at;
        size_t found = after(others, next, variable, strlen(variable));
        found = found ? found : after(others, 0, variable, strlen(variable));
        if (found)
            next = found;
        else
            note(variable, strcspn(variable, "="));
    }
}

static void compare_with_first(const struct buffer *variables) {
    take_lock();
    changed.failed |= variables->failed;
    note_missing(variables, &first_variables);
    note_missing(&first_variables, variables);
    give_lock();
    for (int place = 0; place < FILES; place++) {
        struct buffer now = file_now(files[place]), *first = &first_files[place];
        if (now.size != first->size || (now.size && memcmp(now.data, first->data, now.size) != 0)) {
            take_lock();
            note(files[place], strlen(files[place]));
            give_lock();
        }
        discard(&now);
    }
}

void note_changes(void) {
    struct buffer variables = variables_now();
    compare_with_first(&variables);
    discard(&variables);
}

void put_environments(struct buffer *message) {
    struct buffer variables = variables_now(), settings = {0};
    compare_with_first(&variables);
    for (int place = 0; place < FILES; place++) {
        append(&settings, first_files[place].data, first_files[place].size);
        settings.failed |= first_files[place].failed;
    }
    put_buffer(message, &first_variables);
    put_buffer(message, &settings);
    take_lock();
    put_buffer(message, &changed);
    give_lock();
    put_buffer(message, &variables);
    discard(&variables);
    discard(&settings);
}

// A process's initial variables lie one after another in memory, between its arguments and its
// file name. If the string after OPENCL_LAYERS is not a variable, it is the part that was cut off.
void restore_layers_variable(void) {
    char *value = getenv("OPENCL_LAYERS");
    uintptr_t first = (uintptr_t)program_invocation_name, last = getauxval(AT_EXECFN);
    if (!value || (uintptr_t)value < first || strchr(value, ':'))
        return;
    char *end = value + strlen(value), *rest = end + 1;
    if ((uintptr_t)rest < last && *rest && rest[strcspn(rest, "/=:")] != '=')
        *end = ':';
}

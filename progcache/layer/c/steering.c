#include "steering.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "locks.h"

// The same list as SETTINGS_FILES in system/environment.py.
static const char *const files[] = {"cl.cfg", "igdrcl.config", "neo.config"};
enum { FILES = sizeof files / sizeof *files };

static struct buffer first_variables, first_files[FILES];
static struct buffer changed; // names, each with a NUL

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
    for (int index = 0; index < FILES; index++)
        first_files[index] = file_now(files[index]);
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
    take_lock(STEERING_LOCK);
    changed.failed |= variables->failed;
    note_missing(variables, &first_variables);
    note_missing(&first_variables, variables);
    give_lock(STEERING_LOCK);
    for (int index = 0; index < FILES; index++) {
        struct buffer now = file_now(files[index]), *first = &first_files[index];
        if (now.size != first->size || (now.size && memcmp(now.data, first->data, now.size) != 0)) {
            take_lock(STEERING_LOCK);
            note(files[index], strlen(files[index]));
            give_lock(STEERING_LOCK);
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
    for (int index = 0; index < FILES; index++) {
        append(&settings, first_files[index].data, first_files[index].size);
        settings.failed |= first_files[index].failed;
    }
    put_buffer(message, &first_variables);
    put_buffer(message, &settings);
    take_lock(STEERING_LOCK);
    put_buffer(message, &changed);
    give_lock(STEERING_LOCK);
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

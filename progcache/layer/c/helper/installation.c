#include "helper/installation.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "buffer.h"
#include "patching.h"

static char *copy_of(const char *text) {
    return text && *text ? strdup(text) : NULL;
}

bool is_a_layer_of_ours(const char *path) {
    return strstr(path, "libprogcache_layer");
}

static bool is_this_copy(const char *path) {
    const char *own_path = library_at(as_address((table_entry)is_this_copy));
    struct stat named, own;
    return path && own_path && !stat(path, &named) && !stat(own_path, &own) &&
           named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

// The first copy of the layer in one of the loader's lists. The caller frees the path.
static char *copy_in(const char *variable) {
    char *paths = copy_of(secure_getenv(variable)), *rest = paths, *path = NULL;
    do
        path = strsep(&rest, ":");
    while (path && !is_a_layer_of_ours(path));
    path = copy_of(path);
    free(paths);
    return path;
}

static char *listed_copy(void) {
    char *path = copy_in("OPENCL_LAYERS");
    return path ? path : copy_in("OCL_ICD_FILENAMES");
}

void *other_copy(void) {
    char *path = secure_getenv("_PROGCACHE_PYTHON") ? listed_copy() : NULL;
    void *other = path && !is_this_copy(path) ? dlopen(path, RTLD_LAZY) : NULL;
    if (path && !other)
        dlerror(); // the program must not find our error here
    free(path);
    return other;
}

// The file has a comment, then a line each for the layer, its Python and the import path.
static struct installation of_the_machine(void) {
    struct installation found = {.is_machine_wide = true};
    struct buffer text = {0};
    struct stat file;
    if (!stat(LAYER_MACHINE_FILE, &file) && !file.st_uid && !(file.st_mode & (S_IWGRP | S_IWOTH)))
        append_file(&text, LAYER_MACHINE_FILE);
    char *rest = extend(&text, 1) ? text.data : NULL;
    strsep(&rest, "\n");
    if (is_this_copy(strsep(&rest, "\n"))) {
        found.python = copy_of(strsep(&rest, "\n"));
        found.imports = copy_of(strsep(&rest, "\n"));
    }
    discard(&text);
    return found;
}

struct installation find_installation(void) {
    if (getauxval(AT_SECURE)) // a setuid program must not run code under its caller's settings
        return (struct installation){0};
    const char *python = getenv("_PROGCACHE_PYTHON"); // empty in progcache's own processes
    char *listed = listed_copy();
    bool is_stale = listed && access(listed, F_OK);
    free(listed);
    if (!python || is_stale)
        return of_the_machine();
    return (struct installation){.python = copy_of(python),
                                 .imports = copy_of(getenv("_PROGCACHE_IMPORTS")),
                                 .libraries = copy_of(getenv("_PROGCACHE_LIBRARIES"))};
}

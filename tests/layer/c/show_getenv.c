// Preloaded under strace, which cannot see getenv. Each call shows there as a look for the file
// /getenv/LIBRARY/NAME, where LIBRARY is the one that called.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static char *shown(const char *name, const void *caller) {
    Dl_info library = {.dli_fname = ""};
    char path[1024];
    dladdr(caller, &library);
    snprintf(path, sizeof path, "/getenv/%s/%s", basename(library.dli_fname), name);
    syscall(SYS_faccessat, AT_FDCWD, path, F_OK);
    size_t length = strlen(name);
    for (char **variable = environ; variable && *variable; variable++)
        if (!strncmp(*variable, name, length) && (*variable)[length] == '=')
            return *variable + length + 1;
    return NULL;
}

char *getenv(const char *name) {
    return shown(name, __builtin_return_address(0));
}

char *secure_getenv(const char *name) {
    return shown(name, __builtin_return_address(0));
}

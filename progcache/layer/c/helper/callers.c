#include "helper/callers.h"

#include <execinfo.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "patching.h"

// Other programs' stacks are left alone, since an unwinder may not survive every one.
static bool may_be_an_interpreter(const char *executable) {
    const char *slash = strrchr(executable, '/'), *name = slash ? slash + 1 : executable;
    for (const char *word = LAYER_INTERPRETERS; *word; word += strspn(word, " ")) {
        size_t size = strcspn(word, " ");
        if (!strncmp(name, word, size))
            return true;
        word += size;
    }
    return false;
}

struct buffer callers_now(void) {
    struct buffer paths = {0};
    char executable[PATH_MAX] = "";
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) < 0)
        *executable = '\0';
    append(&paths, executable, strlen(executable) + 1);

    void *frames[LAYER_STACK_FRAMES];
    int count = may_be_an_interpreter(executable) ? backtrace(frames, LAYER_STACK_FRAMES) : 0;
    const char *previous = library_at(as_address((table_entry)callers_now));
    for (int index = 0; index < count; index++) {
        const char *library = library_at(frames[index]);
        if (library && !*library) // the interpreter's own frames begin here
            break;
        if (library && library != previous)
            append(&paths, library, strlen(library) + 1);
        previous = library ? library : previous;
    }
    return paths;
}

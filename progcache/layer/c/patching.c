#include "patching.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "message.h"

int protection_at(const void *address) {
    struct buffer maps = {0};
    append_file(&maps, "/proc/self/maps");
    int protection = NOT_MAPPED;
    char *line = extend(&maps, 1) ? maps.data : NULL;
    for (; line && strchr(line, '\n'); line = strchr(line, '\n') + 1) {
        char *rest = NULL;
        uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
        if (start <= (uintptr_t)address && (uintptr_t)address < end && rest[1] == 'r')
            protection = PROT_READ | (rest[2] == 'w') * PROT_WRITE | (rest[3] == 'x') * PROT_EXEC;
    }
    discard(&maps);
    return protection;
}

bool overwrite(table_entry *table, const table_entry *changes, int entries) {
    int protection = protection_at(table);
    size_t offset = (uintptr_t)table % (size_t)sysconf(_SC_PAGESIZE);
    size_t size = offset + (size_t)entries * sizeof *table;
    char *pages = (char *)table - offset;
    bool is_locked = !(protection & PROT_WRITE);
    if (protection == NOT_MAPPED || (is_locked && mprotect(pages, size, protection | PROT_WRITE)))
        return false;
    for (int place = 0; place < entries; place++)
        if (changes[place])
            __atomic_store_n(&table[place], changes[place], __ATOMIC_RELEASE);
    if (is_locked)
        mprotect(pages, size, protection);
    return true;
}

void pin_library_of(table_entry function) {
    Dl_info library;
    if (dladdr(as_address(function), &library) &&
        !dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror(); // it is the executable. The program must not find our error here.
}

const void *library_of(table_entry function) {
    Dl_info library;
    return dladdr(as_address(function), &library) ? library.dli_fbase : NULL;
}

void *as_address(table_entry function) {
    void *address = NULL;
    memcpy(&address, &function, sizeof address);
    return address;
}

table_entry as_function(const void *address) {
    table_entry function = NULL;
    memcpy(&function, &address, sizeof function);
    return function;
}

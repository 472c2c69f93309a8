#include "loaders.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

enum { LOADERS = 16 };

const table_entry *_Atomic next_table;
static const table_entry *_Atomic tables[LOADERS];

// Any loader's table leads to the driver that made a handle, so the first serves for all.
bool add_loader(const table_entry *table) {
    // A program may close a loader, as hwloc does. Its table must outlast that.
    Dl_info loader;
    void *function = NULL;
    memcpy(&function, &table[clBuildProgram_at], sizeof function);
    if (dladdr(function, &loader))
        dlopen(loader.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    for (int place = 0; place < LOADERS; place++) {
        const table_entry *held = NULL;
        if (atomic_compare_exchange_strong(&tables[place], &held, table) || held == table) {
            next_table = tables[0];
            return true;
        }
    }
    return false;
}

void *find_extension(const char *name) {
    void *found = NULL;
    for (int place = 0; !found && place < LOADERS && tables[place]; place++)
        found =
            ((clGetExtensionFunctionAddress_call *)tables[place][clGetExtensionFunctionAddress_at])(
                name);
    return found;
}

// The variables with which a process began lie one after the other, between its arguments and its
// file's name. What follows ours there, and is no variable, is the rest of ours.
void restore_layers_variable(void) {
    char *value = getenv("OPENCL_LAYERS");
    uintptr_t first = (uintptr_t)program_invocation_name, last = getauxval(AT_EXECFN);
    if (!value || (uintptr_t)value < first || strchr(value, ':'))
        return;
    char *end = value + strlen(value), *rest = end + 1;
    if ((uintptr_t)rest < last && *rest && rest[strcspn(rest, "/=:")] != '=')
        *end = ':';
}

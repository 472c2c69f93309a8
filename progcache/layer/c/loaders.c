#include "loaders.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "steering.h"

enum { LOADERS = 16 };
#define EACH_LOADER(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

const table_entry *_Atomic next_table;
static const table_entry *_Atomic tables[LOADERS];

static table_entry watched(int loader, int call) {
    note_changes();
    return tables[loader][call];
}

// A watched call returns to the loader that it came from, which alone knows its platforms.
#define WATCHED(loader, name) ((name##_call *)watched(loader, name##_at))
#define WATCHERS(loader) \
    static cl_int list_devices_##loader(cl_platform_id platform, uint64_t type, cl_uint room, \
                                        cl_device_id *devices, cl_uint *count) { \
        return WATCHED(loader, clGetDeviceIDs)(platform, type, room, devices, count); \
    } \
    static cl_context of_devices_##loader(const intptr_t *properties, cl_uint count, \
                                          const cl_device_id *devices, error_call notify, \
                                          void *data, cl_int *status) { \
        return WATCHED(loader, clCreateContext)(properties, count, devices, notify, data, status); \
    } \
    static cl_context of_type_##loader(const intptr_t *properties, uint64_t type, \
                                       error_call notify, void *data, cl_int *status) { \
        return WATCHED(loader, clCreateContextFromType)(properties, type, notify, data, status); \
    }
EACH_LOADER(WATCHERS)

// The loader fills the empty entries of these tables from the next layer's table.
#define OURS(position, name, ...) [position] = (table_entry)our_##name,
#define TABLE(loader) \
    {[clGetDeviceIDs_at] = (table_entry)list_devices_##loader, \
     [clCreateContext_at] = (table_entry)of_devices_##loader, \
     [clCreateContextFromType_at] = (table_entry)of_type_##loader, \
     CALLS_REPLACED(OURS)},
static const table_entry our_tables[LOADERS][TABLE_ENTRIES] = {EACH_LOADER(TABLE)};

// Any loader's table leads to the driver that made a handle, so the first serves for all.
const table_entry *add_loader(const table_entry *table) {
    // A program may unload a loader, as hwloc does. Pin the loader, so that its table stays valid.
    Dl_info loader;
    void *function = NULL;
    memcpy(&function, &table[clBuildProgram_at], sizeof function);
    if (dladdr(function, &loader))
        dlopen(loader.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    for (int place = 0; place < LOADERS; place++) {
        const table_entry *held = NULL;
        if (atomic_compare_exchange_strong(&tables[place], &held, table) || held == table) {
            next_table = tables[0];
            return our_tables[place];
        }
    }
    return NULL;
}

void *find_extension(const char *name) {
    void *found = NULL;
    for (int place = 0; !found && place < LOADERS && tables[place]; place++)
        found =
            ((clGetExtensionFunctionAddress_call *)tables[place][clGetExtensionFunctionAddress_at])(
                name);
    return found;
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

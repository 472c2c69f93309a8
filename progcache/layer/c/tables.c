#include "tables.h"

#include <string.h>

#include "steering.h"

enum { TABLES = 16 };
#define EACH_TABLE(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

static struct table tables[TABLES];

static table_entry watched(int table, int call) {
    note_changes();
    return tables[table].calls[call];
}

// A watched call may come without any handle, so each table has functions of its own for those.
#define WATCHED(table, name) ((name##_call *)watched(table, name##_at))
#define WATCHERS(table) \
    static cl_int list_devices_##table(cl_platform_id platform, uint64_t type, cl_uint room, \
                                       cl_device_id *devices, cl_uint *count) { \
        return WATCHED(table, clGetDeviceIDs)(platform, type, room, devices, count); \
    } \
    static cl_context of_devices_##table(const intptr_t *properties, cl_uint count, \
                                         const cl_device_id *devices, error_call notify, \
                                         void *data, cl_int *status) { \
        return WATCHED(table, clCreateContext)(properties, count, devices, notify, data, status); \
    } \
    static cl_context of_type_##table(const intptr_t *properties, uint64_t type, \
                                      error_call notify, void *data, cl_int *status) { \
        return WATCHED(table, clCreateContextFromType)(properties, type, notify, data, status); \
    }
EACH_TABLE(WATCHERS)

#define OURS(position, name, ...) [position] = (table_entry)our_##name,
#define TABLE(table) \
    {[clGetDeviceIDs_at] = (table_entry)list_devices_##table, \
     [clCreateContext_at] = (table_entry)of_devices_##table, \
     [clCreateContextFromType_at] = (table_entry)of_type_##table, \
     CALLS_REPLACED(OURS)},
static const table_entry our_tables[TABLES][TABLE_ENTRIES] = {EACH_TABLE(TABLE)};

struct table *copy_table(const table_entry *calls, int entries) {
    for (int place = 0; place < TABLES; place++) {
        struct table *table = &tables[place];
        if (table->owner == UNUSED) {
            memcpy(table->calls, calls, (size_t)entries * sizeof *calls);
            table->entries = entries;
            table->ours = our_tables[place];
            return table;
        }
    }
    return NULL;
}

table_entry driver_function(const void *handle) {
    return dispatch_of(handle)[clGetDeviceInfo_at];
}

// Without a handle any driver serves, since each refuses the call in the same way.
const struct table *table_of_driver(const void *handle) {
    for (const struct table *table = tables; table < tables + TABLES && table->owner; table++)
        if (table->owner == OF_A_DRIVER &&
            (!handle || table->calls[clGetDeviceInfo_at] == driver_function(handle)))
            return table;
    return NULL;
}

// Any loader's table leads to the driver that made a handle, so the first serves for all.
const struct table *table_of_a_loader(void) {
    for (const struct table *table = tables; table < tables + TABLES && table->owner; table++)
        if (table->owner == OF_A_LOADER)
            return table;
    return NULL;
}

bool sees_call(const void *handle, int position) {
    const struct table *driver = table_of_driver(handle);
    return table_of_a_loader() || (driver && position < driver->entries);
}

static cl_int refuse(void) {
    return CL_INVALID_OPERATION;
}

table_entry next_call(const void *handle, int position) {
    const struct table *loader = table_of_a_loader();
    const struct table *driver = handle || !loader ? table_of_driver(handle) : NULL;
    if (driver && position < driver->entries)
        return driver->calls[position];
    if (loader)
        return loader->calls[position];
    return handle ? dispatch_of(handle)[position] : (table_entry)refuse;
}

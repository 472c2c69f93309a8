#include "tables.h"

struct table tables[TABLES];

const void *driver_function(const void *handle) {
    return as_address(dispatch_of(handle)[clGetDeviceInfo_at]);
}

// Without a handle any driver serves, since each refuses the call in the same way.
const struct table *table_of_driver(const void *handle) {
    for (const struct table *table = tables; table < tables + TABLES && table->owner; table++)
        if (table->owner == OF_A_DRIVER && (!handle || table->calls[clGetDeviceInfo_at] ==
                                                           dispatch_of(handle)[clGetDeviceInfo_at]))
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

// The dispatch tables beneath ours: each driver's as it was before we attached, and those of the
// loaders for which we work as a layer. attach.c adds them, under its lock.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "opencl.h"

struct table {
    table_entry calls[TABLE_ENTRIES];
    const table_entry *ours; // what goes in place of `calls`; empty where we leave a call alone
    int entries;             // an older driver's table is shorter
    _Atomic enum { UNUSED, OF_A_DRIVER, OF_A_LOADER } owner;
};

// Keeps a copy of the table, to be used once its `owner` is set. Returns NULL if there is no room.
struct table *copy_table(const table_entry *calls, int entries);

const struct table *table_of_driver(const void *handle); // NULL unless we are attached to it
const struct table *table_of_a_loader(void);             // NULL unless we work as a layer
bool sees_call(const void *handle, int position);

// The address of a function in the library of the handle's driver. We never replace that one.
table_entry driver_function(const void *handle);

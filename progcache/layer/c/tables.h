// The dispatch tables beneath ours: each driver's as it was before we attached, and those of the
// loaders for which we work as a layer. attach/attach.c adds them, under its lock.
#pragma once

#include <stdbool.h>

#include "opencl.h"

enum owner { UNUSED, OF_A_DRIVER, OF_A_LOADER };

struct table {
    table_entry calls[TABLE_ENTRIES];
    const table_entry *ours; // what goes in place of `calls`; empty where we leave a call alone
    int entries;             // an older driver's table is shorter
    _Atomic enum owner owner;
};

enum { TABLES = 16 };
extern struct table tables[TABLES];

const struct table *table_of_driver(const void *handle); // NULL unless we are attached to it
const struct table *table_of_a_loader(void);             // NULL unless we work as a layer
bool sees_call(const void *handle, int position);

// The address of a function in the library of the handle's driver. We never replace that one.
const void *driver_function(const void *handle);

// NEXT(name, handle, ...) makes a call as the program would without us.
table_entry next_call(const void *handle, int position);
#define FIRST(first, ...) (first)
#define NEXT(name, ...) ((name##_call *)next_call(FIRST(__VA_ARGS__, 0), name##_at))(__VA_ARGS__)

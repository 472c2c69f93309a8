// Writes into other libraries' tables of functions, which are mostly read-only.
#pragma once

#include <stdbool.h>

#include "opencl.h"

enum { NOT_MAPPED = -1 };
int protection_at(const void *address); // PROT_READ and the like, or NOT_MAPPED

// Replaces each entry of `table` for which `changes` has one. Returns false, and changes nothing,
// if the table cannot be made writable. The pages keep their protection.
bool overwrite(table_entry *table, const table_entry *changes, int entries);

// Keeps the library that has this function loaded until the process ends.
void pin_library_of(table_entry function);
const void *library_of(table_entry function); // its base address, or NULL

void *as_address(table_entry function);
table_entry as_function(const void *address);

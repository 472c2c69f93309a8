// Finds other libraries, and writes into their tables of functions, which are mostly read-only.
#pragma once

#include <link.h>
#include <stdbool.h>

#include "opencl.h"

enum { NOT_MAPPED = -1 };
int protection_at(const void *address); // PROT_READ and the like, or NOT_MAPPED

// Replaces each entry of `table` for which `changes` has one. Returns false, and changes nothing,
// if the table cannot be made writable. The pages keep their protection.
bool overwrite(table_entry *table, const table_entry *changes, int entries);

// Whether the library itself exports this name. Unlike dlopen and dlsym, this changes nothing.
bool defines(const struct dl_phdr_info *loaded, const char *name);

// These find a loaded library by any address `inside` it.
const char *library_at(const void *inside); // its path; "" for the executable, NULL for none
void pin_library_at(const void *inside);    // keeps it loaded until the process ends
// Has it call `ours` for `name`. This works on x86-64 and AArch64, and only there are we ever
// listed as a driver: see `can_follow_loaders` in __init__.py.
void replace_import(const void *inside, const char *name, table_entry ours);

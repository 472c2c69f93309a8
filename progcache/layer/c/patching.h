// Finds other libraries, and writes into their tables of functions, which are mostly read-only.
#pragma once

#include <stdbool.h>

#include "opencl.h"

enum { NOT_MAPPED = -1 };
int protection_at(const void *address); // PROT_READ and the like, or NOT_MAPPED

// Replaces each entry of `table` for which `changes` has one. Returns false, and changes nothing,
// if the table cannot be made writable. The pages keep their protection.
bool overwrite(table_entry *table, const table_entry *changes, int entries);

// These find a loaded library by any address `inside` it.
const char *library_at(const void *inside); // its path; "" for the executable, NULL for none
void pin_library_at(const void *inside);    // keeps it loaded until the process ends
// Has it call `ours` for `name`. This works on x86-64 and AArch64, and only there does `variables`
// in __init__.py put us into OCL_ICD_FILENAMES.
void replace_import(const void *inside, const char *name, table_entry ours);

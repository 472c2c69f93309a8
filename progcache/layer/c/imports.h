// Finds a loaded library by any address `inside` it, and changes which functions it calls.
#pragma once

#include "opencl.h"

const char *library_at(const void *inside); // its path; "" for the executable, NULL for none

// This works on x86-64 and AArch64, and only there does `variables` in __init__.py put us into
// OCL_ICD_FILENAMES.
void replace_import(const void *inside, const char *name, table_entry ours);

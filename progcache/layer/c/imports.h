// Changes which function one library calls under a name. This works on x86-64 and AArch64, and
// only there does `variables` in __init__.py put us into OCL_ICD_FILENAMES.
#pragma once

#include "opencl.h"

// `inside` is any address in that library.
void replace_import(const void *inside, const char *name, table_entry ours);

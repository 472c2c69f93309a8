// Finds drivers by watching which functions a loader looks up in them.
#pragma once

#include "opencl.h"

#define LISTER_NAME "clIcdGetPlatformIDsKHR" // by which a loader gets a driver's platforms

// Takes a driver's or a loader's clGetExtensionFunctionAddress, and returns ours for it.
// When a loader asks ours for LISTER_NAME, we attach to that driver.
table_entry finder_in_place_of(table_entry finder);

// A loader loads us as a driver if OCL_ICD_FILENAMES or an .icd file names us. It loads the real
// drivers by rules that we could only guess, and looks up one function in each. So we replace dlsym
// for that loader's library alone, and attach to the drivers that are loaded already.
// `loader` is an address in its code.
void follow_loader(const void *loader);

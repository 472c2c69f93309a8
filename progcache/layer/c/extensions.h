// Extension functions, which the program looks up by name and calls by address.
#pragma once

#include "opencl.h"

#define LISTER_NAME "clIcdGetPlatformIDsKHR" // by which a loader gets a driver's platforms

// Takes a driver's or a loader's clGetExtensionFunctionAddress, and returns ours for it.
// When a loader asks ours for LISTER_NAME, we attach to that driver.
table_entry finder_in_place_of(table_entry finder);

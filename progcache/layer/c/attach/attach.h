// Attaches to a driver, by putting our calls into its dispatch table. Every OpenCL object points to
// that table and every loader calls through it, so it does not matter which loader a call takes.
#pragma once

#include <stdbool.h>

#include "opencl.h"

// Attaches to the platforms that `list` gives. Returns false if some of their calls pass us by.
bool attach_platforms(clGetPlatformIDs_call *list);
bool attach_platform(cl_platform_id platform);

// Returns the calls to give a loader, so that we work as its layer. `next` is the table beneath,
// and `loader` an address in its code. Returns NULL if that would not be sound.
const table_entry *become_layer(const table_entry *next, const void *loader);

// Living with the program's OpenCL loaders, of which there may be several.
#pragma once

#include "opencl.h"

// Takes a loader's table as a way to the drivers, and returns the table that the loader gets in
// exchange. NULL if there is no room for another.
const table_entry *add_loader(const table_entry *table);

// What the first loader that knows the name gives, for a call that names no platform.
void *find_extension(const char *name);

// ocl-icd cuts OPENCL_LAYERS after each layer, in place. A child would get only the first: ours.
void restore_layers_variable(void);

// Works with the program's OpenCL loaders. One process may have several.
#pragma once

#include "opencl.h"

// Keeps a loader's dispatch table, through which the layer reaches the drivers. Returns the layer's
// table for that loader, or NULL if there are too many loaders.
const table_entry *add_loader(const table_entry *table);

// Looks up an extension function without a platform. The first loader that knows the name answers.
void *find_extension(const char *name);

// ocl-icd splits OPENCL_LAYERS in place, so a child process would inherit only the first layer,
// which is this one. This function puts the rest back.
void restore_layers_variable(void);

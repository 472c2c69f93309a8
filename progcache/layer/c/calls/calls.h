// Our functions for the OpenCL calls that the layer replaces.
#pragma once

#include <stdbool.h>

#include "opencl.h"

#define DECLARE_OURS(position, name, ...) name##_call our_##name;
CALLS_REPLACED(DECLARE_OURS)
clCreateProgramWithIL_call our_clCreateProgramWithILKHR;

// Begins or ends a build of this thread that the hook or `Cache` is already caching.
void stand_aside(bool begins);

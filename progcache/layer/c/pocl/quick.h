// PoCL's quick export, which skips its compile of every kernel. opencl/pocl.py does the same.
#pragma once

#include <stdbool.h>

#include "opencl.h"

bool has_quick_export(cl_device_id device);

// Between these two calls, this thread's queries for a binary get a quick one. The first returns
// false if that cannot be had, and the second must then not be called.
bool begin_quick_export(cl_device_id device);
void end_quick_export(void);

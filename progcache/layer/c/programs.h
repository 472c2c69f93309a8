// Programs from IL, which a driver may take through an extension function.
#pragma once

#include "opencl.h"

#define FROM_IL_NAME "clCreateProgramWithILKHR"

// The driver's function for this context: the extension's if it has that, or else the core one.
clCreateProgramWithIL_call *from_il_function(cl_context context);
clCreateProgramWithIL_call our_clCreateProgramWithILKHR;

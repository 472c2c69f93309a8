// Tells who has called OpenCL. callers.py names the build's module from that.
#pragma once

#include "buffer.h"

// Returns paths, each with a NUL. The executable is first. Under an interpreter the libraries on
// the stack follow, the innermost first. The caller holds no lock, as this may load the unwinder.
struct buffer callers_now(void);

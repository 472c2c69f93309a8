// Reads Python's own stack for a build of pyopencl's, so that it is named as the hook would name
// it.
#pragma once

#include "buffer.h"

// If pyopencl has made the call, adds an empty text to `callers`, then four texts for each frame:
// the module's name, its package, the file and the line. Each ends with a NUL.
// The caller holds no lock, because this waits for Python's.
void add_python_frames(struct buffer *callers);

// Reads Python's stack, so that a build of pyopencl's gets the name that the hook would give it.
#pragma once

#include "buffer.h"

// If pyopencl has made the call, adds an empty text to `callers`, then four texts for each frame:
// the module's name, its package, the file and the line. Each ends with a NUL.
// The caller holds no lock, because this waits for Python's.
void add_python_frames(struct buffer *callers);

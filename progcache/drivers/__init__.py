"""Every OpenCL call. Each driver's oddities have a file; `internals` knows pyopencl's."""

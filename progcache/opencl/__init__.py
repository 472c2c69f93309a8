"""Every OpenCL call. `internals` knows the private names of pyopencl."""

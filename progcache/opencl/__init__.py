"""Every OpenCL call that progcache makes from Python."""

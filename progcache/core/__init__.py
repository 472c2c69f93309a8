"""Looks up, compiles and stores every build. It reaches a driver only through a `Compiler`."""

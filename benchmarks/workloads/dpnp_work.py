"""SYCL over Intel's CPU runtime: SPIR-V, and C++ names. pip: dpnp, in an environment of its own."""

import dpnp

x = dpnp.arange(10000, dtype="f4", device="opencl:cpu")
y = dpnp.sin(x) * 2 + x
print(float(y.sum()), float(dpnp.sort(y)[77]), float(dpnp.cumsum(y)[-1]))

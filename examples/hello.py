"""The explicit API. Run it twice: the second run is a hit."""

import sys

import numpy as np
import pyopencl as cl

import progcache

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)

code = "__kernel void square(__global int *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }"
program = progcache.build(context, progcache.ProgramSource("hello", "square", code))

values = np.arange(5, dtype=np.int32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
program.square(queue, values.shape, None, buffer)
cl.enqueue_copy(queue, values, buffer)
print(values)
print(progcache.outcome(program).status, file=sys.stderr)

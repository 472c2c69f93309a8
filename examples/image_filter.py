"""Plain pyopencl, with no word of progcache: finds the edges in a noisy picture of a disc."""

from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.algorithm import copy_if

KERNELS = Path(__file__).with_name("kernels")

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)

y, x = np.mgrid[-128:128, -128:128]
noise = np.random.default_rng(0).integers(0, 40, x.shape)
image = cla.to_device(queue, (200 * (np.hypot(x, y) < 80) + noise).astype(np.uint8))

for name in ("median", "blur", "edges"):
    code = (KERNELS / f"{name}.cl").read_text().replace('#include "pixel.h"', "")
    program = cl.Program(context, (KERNELS / "pixel.h").read_text() + code).build()
    filtered = cla.empty_like(image)
    cl.Kernel(program, name)(queue, image.shape[::-1], None, image.data, filtered.data)
    image = filtered

strengths = image.reshape(-1).astype(np.int32)
strong, count, _ = copy_if(strengths, "ary[i] > 128")
total = cla.sum(strong[: int(count.get())]).get()
print(f"{context.devices[0].name}: {count.get()} edge pixels, of total strength {total}")

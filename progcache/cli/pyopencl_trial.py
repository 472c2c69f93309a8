"""The program with which `doctor` tests pyopencl's devices, in a process that may safely crash."""

from __future__ import annotations

import json
import sys
import warnings

import numpy as np
import pyopencl as cl

from progcache import settings
from progcache.api.cache import Cache
from progcache.api.source import ProgramSource
from progcache.cli.native_trial import CODE, RIGHT_VALUES
from progcache.opencl import internals, programs
from progcache.opencl.devices import all_devices, context_of, described


def main() -> None:
    """Given a store's folder and a device's index, tries a build. Otherwise lists the devices."""
    warnings.simplefilter("ignore")
    answer = _try_device(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else _list_devices()
    print("\n" + json.dumps(answer))


def _list_devices() -> dict[str, object]:
    asked = settings.load().other_drivers
    named = [
        (device.identity.description, device.identity.fields, not device.is_allowed(asked))
        for device in map(described, all_devices())
    ]
    return {"devices": named, "unrecognised": internals.unrecognised()}


def _try_device(directory: str, index: int) -> dict[str, object]:
    context = context_of(all_devices()[index])
    with Cache(directory, strict=True) as cache:
        program = cache.build(context, ProgramSource("doctor", "probe", CODE))
        right = _computes_right(context, program)
        cache.flush()
    outcome = programs.outcome(program)
    return {"right": right} | (outcome._asdict() if outcome else {})


def _computes_right(context: cl.Context, program: cl.Program) -> bool:
    queue, values = cl.CommandQueue(context), np.zeros(len(RIGHT_VALUES), np.int32)
    buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, values.nbytes)
    cl.Kernel(program, "probe")(queue, values.shape, None, buffer)
    cl.enqueue_copy(queue, values, buffer)
    return list(values) == RIGHT_VALUES

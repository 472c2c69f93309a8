"""Lists this machine's OpenCL devices, and describes each one to the core."""

from __future__ import annotations

from functools import cache, lru_cache, partial
from typing import Any

import pyopencl as cl

from progcache.drivers import driver_in
from progcache.errors import BadType
from progcache.key.device import Device
from progcache.key.driver_build import Loaded
from progcache.opencl import capi, watch
from progcache.opencl.queries import describe_device
from progcache.system import environment
from progcache.unpatched import current_variables, os
from progcache.values import reasons
from progcache.values.verdict import Verdict

_VENDORS = "OCL_ICD_VENDORS"


def described(device: cl.Device) -> Device:
    return _described(device, device.name)  # a sub-device's handle may be reused, so add the name


@lru_cache(maxsize=64)
def _described(device: cl.Device, name: str) -> Device:
    loaded = _loaded_driver(device)
    answers = describe_device(partial(capi.ask, [device], 0), 0, loaded.library)
    return Device(answers, loaded, environment.at_start, watch.note_changes)


def is_thread_safe(context: cl.Context) -> bool:
    """Quicker than `described`, since the callers have promised to return at once."""
    device = context.devices[0]
    return driver_in(_loaded_driver(device).library, device.platform.name).is_thread_safe


def _loaded_driver(device: cl.Device) -> Loaded:
    # Without a loader, as on macOS, a driver's objects need not begin with a table of functions.
    has_table = "cl_khr_icd" in device.platform.extensions
    return capi.loaded_driver(device.int_ptr) if has_table else Loaded("")


@cache  # a loader reads its layers once, before there is a device to build for
def under_another_layer() -> Verdict | None:
    """A layer lies between pyopencl and the driver, so no key made here has what it changes."""
    at_start, now = environment.at_start.variables, current_variables()
    layers = environment.other_layers(at_start) or environment.other_layers(now)
    if not layers:
        return None
    cause = f"the OpenCL layer {layers[0]} may change the build; `progcache run` caches beneath it"
    return reasons.OPAQUE_SETTING.bypass(cause)


def query(device: cl.Device, name: str) -> Any:
    """The device's attribute `name`, or None if the device or this build of pyopencl lacks it."""
    try:
        if name == "profile" and described(device).driver.crashes_on_profile:
            return device.platform.profile
        return getattr(device, name, None)
    except cl.Error:
        return None


def all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # the loader reports "no driver" as an error
        return []
    return [device for platform in platforms for device in platform.get_devices()]


def load_drivers_from(vendors: str) -> None:
    """Has pyopencl's loader take only this folder's .icd files. Call it before any OpenCL call."""
    before = os.environ.pop(_VENDORS, None)
    os.environ[_VENDORS] = os.path.join(vendors, "")  # CUDA's loader needs the last slash
    all_devices()
    del os.environ[_VENDORS]  # or it would get into recipes
    os.environ.update({} if before is None else {_VENDORS: before})


def context_of(device: cl.Device) -> cl.Context:
    return cl.Context([device])


def chosen_among(context: object, devices: object) -> tuple[cl.Device, ...] | None:
    """Checks the types of both arguments. Returns the devices, or None for all of the context's."""
    if not isinstance(context, cl.Context):
        raise BadType("context", "a pyopencl.Context", context)
    if devices is None:
        return None
    if not isinstance(devices, list | tuple) or not all(isinstance(d, cl.Device) for d in devices):
        raise BadType("devices", "a list of pyopencl.Device, or None", devices)
    return tuple(devices) or None

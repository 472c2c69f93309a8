"""The devices here, and what the core is told of each."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

import pyopencl as cl

from progcache import drivers
from progcache.core.device import IP_VERSION_QUERY, Device, DeviceAnswers
from progcache.core.driver_build import Loaded
from progcache.model import environment
from progcache.model.errors import BadType
from progcache.opencl import process, watch


def described(device: cl.Device) -> Device:
    return _described(device, device.name)  # with the name: a sub-device's handle may be reused


@lru_cache(maxsize=64)
def _described(device: cl.Device, name: str) -> Device:
    platform = device.platform
    driver = drivers.driver_of(platform.name)
    answers: dict[str, Any] = {"platform_name": platform.name, "platform_version": platform.version}
    answers["ip_version"] = _ip_version(device) if driver.has_ip_version else None
    answers |= {each: query(device, each) for each in DeviceAnswers._fields if each not in answers}
    # Apple's objects begin with no table of functions.
    loaded = (
        Loaded("")
        if driver is drivers.UNKNOWN or driver.binary_is_source
        else process.driver_of(device.int_ptr)
    )
    return Device(DeviceAnswers(**answers), loaded, environment.at_start, watch.note_changes)


def _ip_version(device: cl.Device) -> int | None:
    from progcache.opencl import capi

    answer = capi.device_info(device.int_ptr, IP_VERSION_QUERY)
    return int.from_bytes(answer, sys.byteorder) if isinstance(answer, bytes) else None


def query(device: cl.Device, name: str) -> Any:
    """The device's answer, or None if it, or this build of pyopencl, lacks the query."""
    try:
        if name == "profile" and drivers.driver_of(device.platform.name).crashes_on_profile:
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


def context_of(device: cl.Device) -> cl.Context:
    return cl.Context([device])


def chosen_among(context: object, devices: object) -> tuple[cl.Device, ...] | None:
    """Checks both arguments. None stands for all of the context's devices."""
    if not isinstance(context, cl.Context):
        raise BadType("context", "a pyopencl.Context", context)
    if devices is None:
        return None
    if not isinstance(devices, list | tuple) or not all(isinstance(d, cl.Device) for d in devices):
        raise BadType("devices", "a list of pyopencl.Device, or None", devices)
    return tuple(devices) or None

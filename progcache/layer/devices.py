"""Asking the program's devices what pyopencl would, in the same form, so that the key is one."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from progcache import drivers
from progcache.core.device import IP_VERSION_QUERY, Device, DeviceAnswers
from progcache.core.driver_build import Loaded
from progcache.drivers.driver import Driver
from progcache.layer.compiler import LayerCompiler
from progcache.layer.messages import DEVICE_INFO, PLATFORM_INFO, Reader, question
from progcache.model.answers import Answer
from progcache.model.environment import Start, variables_in


def _text(value: bytes) -> str:
    return value[:-1].decode("utf-8", "replace")


def _number(value: bytes) -> int:
    return int.from_bytes(value, sys.byteorder)


def _sizes(value: bytes) -> list[int]:
    return list(memoryview(value).cast("P"))


QUERIES = {
    "platform_name": (PLATFORM_INFO, 0x0902, _text),
    "platform_version": (PLATFORM_INFO, 0x0901, _text),
    "name": (DEVICE_INFO, 0x102B, _text),
    "vendor": (DEVICE_INFO, 0x102C, _text),
    "version": (DEVICE_INFO, 0x102F, _text),
    "opencl_c_version": (DEVICE_INFO, 0x103D, _text),
    "driver_version": (DEVICE_INFO, 0x102D, _text),
    "extensions": (DEVICE_INFO, 0x1030, _text),
    "type": (DEVICE_INFO, 0x1000, _number),
    "profile": (DEVICE_INFO, 0x102E, _text),
    "address_bits": (DEVICE_INFO, 0x100D, _number),
    "endian_little": (DEVICE_INFO, 0x1026, _number),
    "image_support": (DEVICE_INFO, 0x1016, _number),
    "max_work_group_size": (DEVICE_INFO, 0x1004, _number),
    "max_work_item_sizes": (DEVICE_INFO, 0x1005, _sizes),
    "local_mem_size": (DEVICE_INFO, 0x1023, _number),
    "max_parameter_size": (DEVICE_INFO, 0x1017, _number),
    "single_fp_config": (DEVICE_INFO, 0x101B, _number),
    "double_fp_config": (DEVICE_INFO, 0x1032, _number),
}


_OF_THE_PLATFORM = {"profile": (PLATFORM_INFO, 0x0900, _text)}
_IP_VERSION = {"ip_version": (DEVICE_INFO, IP_VERSION_QUERY, _number)}


class Environments(NamedTuple):
    """The program's, as c/steering.c sends them."""

    first_variables: bytes
    first_settings: bytes
    changed: bytes
    variables: bytes


_drivers: dict[int, tuple[Loaded, Driver]] = {}  # by the address of one of their functions


def device_at(
    place: int, address: int, compiler: LayerCompiler, environments: Environments
) -> Device:
    """Asks every time: a sub-device's handle may be reused."""
    if address not in _drivers or not _drivers[address][0].memory_map:  # it had no descriptor left
        (name,) = compiler.ask([question(*QUERIES["platform_name"][:2], place)])
        driver = drivers.driver_of(_text(name) if isinstance(name, bytes) else "")
        _device.cache_clear()
        _drivers[address] = Loaded.at(address, compiler.memory_map()), driver
    asked = _queries(_drivers[address][1]).values()
    found = compiler.ask([question(call, query, place) for call, query, _ in asked])
    return _device(address, tuple(found), environments)


def _queries(driver: Driver) -> dict[str, tuple[int, int, Any]]:
    queries = QUERIES | _OF_THE_PLATFORM if driver.crashes_on_profile else QUERIES
    return queries | _IP_VERSION if driver.has_ip_version else queries


@lru_cache(maxsize=64)
def _device(address: int, found: tuple[Answer, ...], environments: Environments) -> Device:
    loaded, driver = _drivers[address]
    values: dict[str, Any] = {"ip_version": None} | {
        name: None if isinstance(value, int) else read(value)
        for (name, (_, _, read)), value in zip(_queries(driver).items(), found, strict=True)
    }
    settings = Reader(environments.first_settings).each(lambda r: (r.sized().decode(), r.sized()))
    at_start = Start(variables_in(environments.first_variables), dict(settings))
    at_start.changed = set(os.fsdecode(environments.changed).split("\0")[:-1])
    now = variables_in(environments.variables)
    return Device(DeviceAnswers(**values), loaded, at_start, lambda: now)

"""A persistent cache of compiled OpenCL programs. Only the names in `__all__` are public."""

from __future__ import annotations

import importlib
import sys

from progcache.model import environment
from progcache.model.after_import import after_import
from progcache.model.errors import Error

TYPE_CHECKING = False  # `run` imports us into every child process, and `typing` is slow to load
if TYPE_CHECKING:
    from progcache.api.cache import Cache, build, default_cache
    from progcache.api.preload import Warmed
    from progcache.api.registry import Registry
    from progcache.api.source import ProgramSource
    from progcache.hook import install, uninstall
    from progcache.model.outcomes import Outcome
    from progcache.model.record import Purged
    from progcache.opencl.device_info import DeviceInfo
    from progcache.opencl.programs import outcome
    from progcache.store.upkeep import Stats

__version__ = "0.1.0"

__all__ = [
    "Cache",
    "DeviceInfo",
    "Error",
    "Outcome",
    "ProgramSource",
    "Purged",
    "Registry",
    "Stats",
    "Warmed",
    "build",
    "default_cache",
    "install",
    "outcome",
    "uninstall",
]

# Loaded on first use: a program may still set driver variables before it imports pyopencl.
_HOMES = {
    "Cache": "api.cache",
    "DeviceInfo": "opencl.device_info",
    "Outcome": "model.outcomes",
    "Purged": "model.record",
    "Stats": "store.upkeep",
    "Warmed": "api.preload",
    "ProgramSource": "api.source",
    "Registry": "api.registry",
    "build": "api.cache",
    "default_cache": "api.cache",
    "install": "hook",
    "outcome": "opencl.programs",
    "uninstall": "hook",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'progcache' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"progcache.{_HOMES[name]}"), name
        )
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _watch_the_drivers_settings() -> None:
    environment.take_snapshot()
    from progcache.opencl import watch

    watch.begin(sys.modules["pyopencl"])


after_import("pyopencl", _watch_the_drivers_settings)

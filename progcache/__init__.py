"""A persistent cache of compiled OpenCL programs. Only the names in `__all__` are public.

Each name is imported on first use, because a program may set driver variables before it imports
pyopencl. `__init__.pyi` gives the same names to type checkers.

PYTEST_DONT_REWRITE: pytest would otherwise warn if this plugin's package is imported before it.
"""

from importlib import import_module

from progcache.system.imports import after_import, restore_our_modules

__version__ = "0.2.0"

_HOMES = {
    "Cache": "api.cache",
    "Counts": "values.verdict",
    "DeviceInfo": "api.device_info",
    "Error": "errors",
    "Exported": "bundles.transfer",
    "Outcome": "values.verdict",
    "ProgramSource": "api.source",
    "Purged": "values.record",
    "Registry": "api.registry",
    "Stats": "store.stats",
    "Warmed": "api.preload",
    "build": "api.cache",
    "default_cache": "api.cache",
    "install": "hook",
    "outcome": "opencl.programs",
    "uninstall": "hook",
}
__all__ = list(_HOMES)
# pyopencl's import may install the hook, which fails if one of our modules is only half imported.
_AFTER_PYOPENCL = ("DeviceInfo", "Warmed", "outcome")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'progcache' has no attribute {name!r}")
    restore_our_modules()
    if name in _AFTER_PYOPENCL:
        import_module("pyopencl")
    value = globals()[name] = getattr(import_module(f"progcache.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


after_import("pyopencl", "progcache.opencl.watch:begin_unless_off")

"""The hook, which sends pyopencl's own build, compile and link calls through the cache."""

from __future__ import annotations

import sys
from typing import Any

from progcache.api.cache import Cache, default_cache
from progcache.core.faults import Faults
from progcache.errors import BadType
from progcache.system.imports import after_import
from progcache.system.signals import as_guest

installed: list[Cache] = []  # empty, or the one cache that pyopencl builds through
_NAME = "progcache"  # our key in the configuration that multiprocessing sends to its children
_for_children: dict[str, _Installer] = {}


@as_guest
def install(cache: Cache | None = None) -> None:
    """Makes pyopencl build through this cache, or through the default one.

    If pyopencl is not imported yet, the hook takes effect when it is.
    """
    if not isinstance(cache, Cache | None):
        raise BadType("cache", "a Cache or None", cache)
    if cache or not installed:
        installed[:] = [cache or default_cache()]
        _for_children[_NAME] = _Installer(_arguments_of(cache) if cache else None)
        after_import("multiprocessing", "progcache.hook:_tell_multiprocessing")
    after_import("pyopencl", "progcache.hook.methods:apply")


def uninstall() -> None:
    """Gives pyopencl its own methods back. Programs that were hits go on working."""
    installed.clear()
    _for_children.clear()
    _tell_multiprocessing()
    if "pyopencl" in sys.modules:
        after_import("pyopencl", "progcache.hook.methods:apply")


class _Installer:
    """Installs the hook in a child that multiprocessing spawns, where `install` is not called.

    multiprocessing pickles its configuration for each child. Unpickling this installs the hook.
    """

    def __init__(self, arguments: dict[str, Any] | None) -> None:
        self._arguments = arguments  # for Cache(...), or None for the default cache

    def __reduce__(self) -> tuple[object, tuple[object]]:
        return _install_in_child, (self._arguments,)


def _arguments_of(cache: Cache) -> dict[str, Any]:
    chosen = cache.backend.settings
    names = ("directory", "max_size", "readonly", "strict", "bundles")
    return {name: getattr(chosen, name) for name in names} | {"remote": chosen.remote or ""}


def _tell_multiprocessing() -> None:
    if module := sys.modules.get("multiprocessing"):
        configuration = getattr(module.current_process(), "_config", {})
        configuration.pop(_NAME, None)
        configuration.update(_for_children)


def _install_in_child(arguments: dict[str, Any] | None) -> _Installer:
    with Faults().guard():
        install(None if arguments is None else Cache(**arguments))
    return _Installer(arguments)

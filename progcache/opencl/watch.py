"""Notices changes to environment variables and settings files while a driver may read them.

A driver may keep what it has read once, so a change counts even after it is undone.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, reduce, wraps
from itertools import takewhile
from typing import Any

from progcache import settings
from progcache.system import environment
from progcache.system.signals import as_guest, is_from_another_thread
from progcache.unpatched import current_variables, os, programs_os

# Drivers read variables and files that change their output during these calls. They
# also read them for a new Context, but pyopencl's constructors cannot be replaced. So a value
# that Python gives to a variable counts at once.
_CALLS = (
    "get_platforms Platform.get_devices _cl._Program._build _cl._Program.compile _cl._Program.link"
)

_last_seen: list[object] = []


def begin_unless_off() -> None:
    if not settings.load_valid(trusted_keys=()).disabled:
        begin()


@cache
def begin() -> None:
    """Wraps the calls. It runs inside `import pyopencl`, so it may use no module that needs it."""
    environment.take_snapshot()
    _note_assignments()
    for path in _CALLS.split():
        *owners, name = path.split(".")
        with suppress(AttributeError):  # an unsupported pyopencl, with which nothing is cached
            owner = reduce(getattr, owners, sys.modules["pyopencl"])
            call = getattr(owner, name)
            is_static = isinstance(owner, type) and not hasattr(call, "__get__")
            watched = _watched(name, call)
            setattr(owner, name, staticmethod(watched) if is_static else watched)


def _note_assignments() -> None:
    """Wraps `os.putenv`, which an assignment to `os.environ` calls too."""
    assign = programs_os.putenv

    @wraps(assign)
    def noted(name: Any, value: Any, /) -> None:
        assign(name, value)
        name = os.fsdecode(name).upper() if sys.platform == "win32" else os.fsdecode(name)
        if environment.at_start.variables.get(name) != os.fsdecode(value):
            environment.at_start.changed.add(name)

    programs_os.putenv = noted


def note_changes() -> dict[str, str]:
    """Records what has changed since the start, and returns the current variables."""
    variables, files = _variables(), environment.settings_in("")
    if [variables, files] != _last_seen:
        environment.at_start.changed |= environment.at_start.differences(variables, files)
        _last_seen[:] = variables, files
    return variables


def _watched(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def watched(*args: Any, **kwargs: Any) -> Any:
        _note_changes_or_assume_them()
        result = call(*args, **kwargs)
        if name == "get_devices" and args:
            environment.at_start.note_start_of(args[0].name)
        return result

    return watched


@as_guest
def _note_changes_or_assume_them() -> None:
    try:
        note_changes()
    except Exception as error:  # the call must go on, so assume that everything has changed
        if is_from_another_thread(error):
            raise
        environment.at_start.assume_changes()


def _variables() -> dict[str, str]:
    """The environment that a driver sees. `os.environ` misses what C code and `os.putenv` set."""
    if sys.platform != "linux":
        return current_variables()
    return _decoded(b"\0".join(takewhile(bool, _environ()) if _environ() else ()))


_decoded = lru_cache(maxsize=1)(environment.variables_in)


@lru_cache(maxsize=1)
def _environ() -> Any:
    return ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.pythonapi, "environ")

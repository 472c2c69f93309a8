"""Our own copies of the parts of Python that a program, or its tests, may replace.

gevent, freezegun, pyfakefs and `unittest.mock` change modules in place, before or after we are
imported. So code that runs in a user's process takes `os`, `time`, `open`, locks and threads from
here. Each copy is made anew from the module's code, and `sys.modules` does not list it.

Every start pays for this file, so it imports little.
"""

import _io
import _thread as thread
import builtins
import os
import sys
import time
from builtins import open  # noqa: UP029
from importlib import import_module
from types import ModuleType

__all__ = ["Lock", "RLock", "open", "os", "thread", "time"]

_OF_OS = ("os", "posixpath", "ntpath", "genericpath")  # these import each other
_COPIED_WHEN_IMPORTED = (*_OF_OS, "shutil", "socket", "time")
_COARSE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE

programs_os = os
_copies: dict[str, ModuleType] = {}
_decoded: tuple[object, dict[str, str]] = (None, {})
# pyfakefs may have given us its own `_io`, but a built-in function knows its true module.
# `staticmethod` makes a callable that pyfakefs does not recognise.
_open = staticmethod(_io.text_encoding.__self__.open)  # type: ignore[attr-defined]


def copy_of(name: str) -> ModuleType:
    """A module of the standard library, as it was before any program changed it."""
    return _copies.get(name) or _copies.setdefault(name, _made_anew(name))


def _made_anew(name: str) -> ModuleType:
    for finder in sys.meta_path:  # some finders hand out fakes, whose loaders have no code
        spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
        if not spec or not spec.loader or not hasattr(spec.loader, "get_code"):
            continue
        # pyfakefs knows a module by its name. Two threads may each be making a copy.
        own_name = f"{__name__}.{name}_{id(spec)}"
        if (code := spec.loader.get_code(name)) is None:  # the module is written in C
            module = spec.loader.create_module(spec) or ModuleType(name)
            spec.loader.exec_module(module)
            module.__name__ = own_name
            return module
        module = ModuleType(own_name)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import, "open": _open}
        if name in _OF_OS:
            _copies[name] = module
        listed_path, sys.modules[own_name] = sys.modules["os.path"], module  # `enum` looks there
        try:
            exec(code, vars(module))
        finally:
            del sys.modules[own_name]
            sys.modules["os.path"] = listed_path  # `os` puts its own there
        return module
    return import_module(name)  # a compiled application may keep no code to copy


def _import(name: str, *arguments: object) -> ModuleType:
    if name == "os.path":
        return copy_of("ntpath" if sys.platform == "win32" else "posixpath")
    if name in _COPIED_WHEN_IMPORTED:
        return copy_of(name)
    return builtins.__import__(name, *arguments)  # type: ignore[arg-type]


def _true_time() -> float:
    """time-machine changes the usual clock in C, and so in every copy, but not the coarse one."""
    usual, coarse = _usual_time(), time.clock_gettime(_COARSE_CLOCK)
    return usual if abs(usual - coarse) < 1 else coarse


# To a type checker, each of these names stays what the imports above have made it.
globals().update(os=copy_of("os"), time=copy_of("time"), thread=copy_of("_thread"), open=_open)
if sys.platform == "win32":  # elsewhere, every `os.environ` reads the same dict
    vars(os)["environ"] = programs_os.environ
Lock, RLock, _usual_time = thread.allocate_lock, thread.RLock, time.time
if sys.platform == "linux":
    time.time = _true_time


def current_variables() -> dict[str, str]:
    """`dict(os.environ)`, which takes a tenth of a millisecond unless it is remembered."""
    global _decoded
    raw, last = vars(os.environ)["_data"].copy(), _decoded
    if raw != last[0]:
        last = _decoded = raw, dict(os.environ)
    return last[1].copy()


_remembered = current_variables()


def programs_variables() -> dict[str, str]:
    """The variables as the program sees them. It may have put a dict in place of `os.environ`.

    If even PATH is gone, a test has cleared them all, and did not mean to change our settings.
    """
    theirs = programs_os.environ
    now = dict(theirs) if isinstance(theirs, dict) else current_variables()
    return _remembered | now if "PATH" in _remembered and "PATH" not in now else now


def remember_variables(**more: str) -> None:
    """Notes the variables with which a cache is set up. Those from `run` are never forgotten."""
    global _remembered
    from_run = {name: text for name, text in _remembered.items() if name.startswith("_PROGCACHE_")}
    _remembered = from_run | programs_variables() | more


def variables() -> dict[str, str]:
    """The variables, with the remembered value of any that a test has cleared for a while."""
    return _remembered | current_variables()


def variable(name: str) -> str:
    """One of `variables`, or an empty text."""
    return os.environ.get(name, _remembered.get(name, ""))

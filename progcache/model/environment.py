"""The variables and settings files as the drivers saw them.

Drivers read these once and keep them, so what counts is the moment when pyopencl and progcache
have both been imported.
"""

from __future__ import annotations

import os
import sys

from progcache.model.after_import import after_import

# Drivers look for these in the working directory. layer/c/helper.c has the same list.
SETTINGS_FILES = ("cl.cfg", "igdrcl.config")


class Snapshot:
    def __init__(self, variables: dict[str, str], settings: dict[str, bytes]) -> None:
        self.variables = variables
        self.settings = settings  # the content of each settings file that was there


class Start(Snapshot):
    """A driver that had been loaded by then may have seen the process as it began."""

    def __init__(self, variables: dict[str, str], settings: dict[str, bytes]) -> None:
        super().__init__(variables, settings)
        self.earlier: Snapshot | None = None  # only if that differs
        self.memory_map = b""  # with `earlier`: it shows which drivers had been loaded


at_start = Start({}, {})


def snapshot_with_pyopencl() -> None:
    after_import("pyopencl", _take_snapshot)


def settings_in(directory: str, names: tuple[str, ...] = SETTINGS_FILES) -> dict[str, bytes]:
    found = {}
    for name in names:
        path = f"{directory or os.curdir}/{name}"
        # Every build asks, and `access` alone says no without the cost of an exception.
        if os.access(path, os.F_OK) and os.path.isfile(path):
            found[name] = content_of(path)
    return found


def variables_in(block: bytes) -> dict[str, str]:
    """From NAME=VALUE strings that each end in a NUL. The first of a name wins, as in getenv."""
    pairs = [variable.partition("=") for variable in os.fsdecode(block).split("\0")]
    return {name: value for name, equals, value in reversed(pairs) if equals}


def content_of(path: str, size: int = -1) -> bytes:
    """Empty if it cannot be read, as it then is to a driver."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size)
    except OSError:
        return b""


def of_this_process(name: str) -> bytes:
    """A file of /proc/self. Under Wine that path exists too, but leads to another process."""
    return content_of(f"/proc/self/{name}") if sys.platform == "linux" else b""


def _take_snapshot() -> None:
    at_start.variables, at_start.settings = dict(os.environ), settings_in("")
    if first := variables_in(of_this_process("environ")):
        # Python and pyopencl set these themselves, and no driver reads them.
        first |= {n: os.environ[n] for n in ("LC_CTYPE", "PYOPENCL_HOME") if n in os.environ}
        settings = settings_in(first.get("PWD", ""))
        if (first, settings) != (at_start.variables, at_start.settings):
            at_start.earlier = Snapshot(first, settings)
            at_start.memory_map = of_this_process("maps")

"""Finds in Python's stack the package, and the line, that asked for a build."""

import sys
from types import FrameType
from typing import NamedTuple

from progcache.unpatched import programs_variables
from progcache.values.request import ANY_CALLER, TEST_VARIABLE, Site

# These build on behalf of their callers.
_GO_BETWEENS = {"progcache", "pyopencl", "pytools", "", *sys.stdlib_module_names}


class Caller(NamedTuple):
    package: str = ANY_CALLER  # the first that is no go-between
    site: Site = Site()


def caller() -> Caller:
    frame: FrameType | None = sys._getframe(1)
    while frame and _package_of(frame) in _GO_BETWEENS:
        frame = frame.f_back
    test = programs_variables().get(TEST_VARIABLE, "")
    if frame is None:
        return Caller(ANY_CALLER, Site.at("", test))
    # Under `python -m`, only `__package__` has the package's name.
    package = str(frame.f_globals.get("__package__") or _package_of(frame)).partition(".")[0]
    return Caller(package, Site.at(f"{frame.f_code.co_filename}:{frame.f_lineno}", test))


def _package_of(frame: FrameType) -> str:
    name = str(frame.f_globals.get("__name__") or "")
    # multiprocessing imports the main script under a second name.
    return ANY_CALLER if name == "__mp_main__" else name.partition(".")[0]

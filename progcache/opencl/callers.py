"""Finds in Python's stack the package, and the line, that asked for a build."""

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from progcache.unpatched import programs_variables
from progcache.values.request import ANY_CALLER, TEST_VARIABLE, Site

# These build on behalf of their callers.
_GO_BETWEENS = {"progcache", "pyopencl", "pytools", "", *sys.stdlib_module_names}


class Caller(NamedTuple):
    package: str = ANY_CALLER  # the first that is no go-between
    site: Site = Site()


class Frame(NamedTuple):
    """layer/c/helper/frames.h sends the same fields, for a Python that has no hook."""

    module: str
    package: str
    file: str
    line: str


def caller() -> Caller:
    package, where = asker_among(_frames())
    return Caller(package, Site.at(where, programs_variables().get(TEST_VARIABLE, "")))


def asker_among(frames: Iterable[Frame]) -> tuple[str, str]:
    """The package, and the FILE:LINE, of the innermost frame that is no go-between."""
    for frame in frames:
        # multiprocessing imports the main script under a second name.
        module = ANY_CALLER if frame.module == "__mp_main__" else frame.module
        if module.partition(".")[0] not in _GO_BETWEENS:
            # Under `python -m`, only `__package__` has the package's name.
            return (frame.package or module).partition(".")[0], f"{frame.file}:{frame.line}"
    return ANY_CALLER, ""


def _frames() -> Iterator[Frame]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        name, package = frame.f_globals.get("__name__"), frame.f_globals.get("__package__")
        yield Frame(
            str(name or ""), str(package or ""), frame.f_code.co_filename, str(frame.f_lineno)
        )
        frame = frame.f_back

"""progcache's errors, and a check for exhausted resources. Compile errors stay pyopencl's own."""

from __future__ import annotations

import errno


def raise_if_shortage(error: Exception) -> None:
    """Re-raises a lack of descriptors or memory, so that it is not mistaken for a missing file.

    It also re-raises an OSError without a number, which is the program's and not the system's.
    """
    if getattr(error, "errno", 0) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, None):
        raise error


class Error(Exception):
    """The base of every error that progcache raises."""


class BadValue(Error, ValueError):
    pass


class BadType(Error, TypeError):
    def __init__(self, what: str, wanted: str, got: object) -> None:
        found = type(got).__name__
        if isinstance(got, list | tuple) and got:
            found += " of " + " and ".join(sorted({type(item).__name__ for item in got}))
        super().__init__(f"{what} must be {wanted}, not {found}")


class UnknownName(Error, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the sentence

"""Our exceptions. The compiler's errors stay pyopencl's own."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from progcache.model.outcomes import Reason


def raise_if_shortage(error: Exception) -> None:
    """Lack of descriptors or memory says nothing about a file, so it must not pass for absence."""
    import errno

    if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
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


class _Reasoned(Error):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail or reason.meaning

    def __str__(self) -> str:
        return f"{self.detail} ({self.reason.name})"


class Uncacheable(_Reasoned):
    """This build cannot be cached soundly. Nothing is broken, so strict mode lets it pass."""


class Untrusted(_Reasoned):
    """No trusted key signed this. It is a miss, in strict mode too."""


class Fault(_Reasoned):
    """Something of the cache's own is broken. Only strict mode lets it reach a build's caller."""

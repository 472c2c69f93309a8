"""Formats text for output: users' text with unsafe characters escaped, counts and durations."""

from __future__ import annotations


def printable(text: str, keep: str = "") -> str:
    """Escapes control characters and invalid bytes, so that a terminal does not act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def readable(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def duration(amount: float) -> str:
    return f"{amount * 1000:.0f} ms" if amount < 1 else f"{amount:.1f} s"

"""Handles C's trigraphs, line splices, comments and literals, on bytes and in linear time."""

from __future__ import annotations

import re
from collections.abc import Callable

NESTING = {b"(": 1, b")": -1}  # what a token adds to the depth of parentheses

_TRIGRAPHS = dict(zip(b"=/'()!<>-", b"#\\^[]|{}~", strict=True))
_WORD_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
_ONLY_WORDS = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))

# Patterns stay uncompiled until needed: most programs need few of them.
_TRIGRAPH = rb"\?\?([=/'()!<>-])"
_SPLICE = rb"\\[ \t\f\v]*(?:\r\n|\n\r|\r|\n)"
LEXEME = rb"""(?s)/\*.*?(?:\*/|\Z)|//[^\n]*|"(?:[^"\\\n]|\\[^\n])*"?|'(?:[^'\\\n]|\\[^\n])*'?"""
# Compilers may disagree on what is a comment after a raw string or a digit separator (_DIALECT),
# and in a directive that takes a header's name or free text (_RAW_LINE).
_DIALECT = (b'R"', *(b"%d'" % digit for digit in range(10)))
_RAW_LINE = rb"include|import|embed|error|warning|pragma"


def readings(text: bytes) -> list[bytes]:
    """The text as logical lines: once without trigraphs and, if it has any, once with them."""
    texts = [text]
    if b"?" in text and b"??" in text:
        texts.append(_with_trigraphs(text))
    return [_logical_lines(each) for each in dict.fromkeys(texts)]


def _with_trigraphs(text: bytes) -> bytes:
    return re.sub(_TRIGRAPH, lambda found: bytes([_TRIGRAPHS[found[1][0]]]), text)


def _logical_lines(text: bytes) -> bytes:
    if b"\\" in text:
        text = re.sub(_SPLICE, b"", text)
    return text.replace(b"\r", b"\n").replace(b"\0", b" ")


def words(lines: bytes) -> set[bytes]:
    return set(lines.translate(_ONLY_WORDS).split())


def pastes(lines: bytes) -> bool:
    return b"##" in lines or b"%:%:" in lines


def is_word(text: bytes) -> bool:
    return bool(text) and not text.translate(None, _WORD_BYTES)


def find_word(lines: bytes, word: bytes) -> int:
    """Returns the offset where `word` first occurs as a whole word, or -1."""
    if word not in lines:
        return -1
    return (b" %s " % lines).translate(_ONLY_WORDS).find(b" %s " % word)


def line_before(lines: bytes, at: int) -> bytes:
    start = max(at - 4096, 0)
    return lines[max(lines.rfind(b"\n", start, at) + 1, start) : at]


def without_comments(lines: bytes) -> bytes:
    """Replaces each comment with a blank. Changes nothing if compilers could disagree on one."""
    return _rewritten(lines, lambda found: b" " if found[:1] == b"/" else found, (b"",)) or lines


def only_code(lines: bytes) -> bytes:
    """Blanks out comments and fills literals with quotes, keeping offsets. Returns b"" in doubt."""

    def hide(found: bytes) -> bytes:
        if found[:1] == b"/":
            return b" " * len(found)
        return b'"' * len(found) if _is_closed(found) else found

    return _rewritten(lines, hide, (b"#", b"%:", b"*/"))


def _rewritten(
    lines: bytes, rewrite: Callable[[bytes], bytes], directive_signs: tuple[bytes, ...]
) -> bytes:
    in_doubt = False

    def each(lexeme: re.Match[bytes]) -> bytes:
        nonlocal in_doubt
        found, start = lexeme[0], lexeme.start()
        if found[:1] != b"/":
            in_doubt |= lines.endswith(_DIALECT, 0, start + 1)
            in_doubt |= b"/*" in found and not _is_closed(found)
        elif line := line_before(lines, start):
            hides_code = line.count(b"<") > line.count(b">") or b"\n" in found
            if hides_code and any(sign in line for sign in directive_signs):
                in_doubt |= bool(re.search(_RAW_LINE, line))
        return rewrite(found)

    rewritten = re.sub(LEXEME, each, lines)
    return b"" if in_doubt else rewritten


def _is_closed(literal: bytes) -> bool:
    return len(literal) > 1 and literal[-1] == literal[0]


def line_number(text: bytes, at: int) -> int:
    """Turns an offset into the `lines` of an exact scan into a line number of the original text."""
    lines = _logical_lines(text)
    stripped = without_comments(lines)
    if at > len(stripped):  # it lies in the second of the `readings`
        at -= len(stripped) + 1
        text = _with_trigraphs(text)
        lines = _logical_lines(text)
        stripped = without_comments(lines)
    if stripped != lines:
        at = _offset_before(LEXEME, lines, at, lambda found: 1 if found[:1] == b"/" else len(found))
    before = text[: _offset_before(_SPLICE, text, at, lambda _: 0)]
    return 1 + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")


def _offset_before(pattern: bytes, text: bytes, at: int, shrunk: Callable[[bytes], int]) -> int:
    """Maps an offset back to `text`, from a copy in which each match shrank to `shrunk` bytes."""
    for found in re.finditer(pattern, text):
        if found.start() + shrunk(found[0]) > at:
            break
        at += len(found[0]) - shrunk(found[0])
    return at


class Blanks:
    """Skips blanks and block comments within a line, never walking a comment twice."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._spaces = re.compile(rb"[ \t\f\v]*").match
        self._searched = (0, -1)  # no comment ends from the first offset up to the second
        self._after: dict[int, int] = {}

    def skip(self, at: int) -> int:
        passed = []
        while at not in self._after:
            passed.append(at)
            at = self._spaces(self._text, at).end()  # type: ignore[union-attr]
            if not self._text.startswith(b"/*", at):
                break
            at = self._comment_end(at + 2)
        else:
            at = self._after[at]
        self._after.update(dict.fromkeys(passed, at))
        return at

    def _comment_end(self, start: int) -> int:
        if not self._searched[0] <= start <= self._searched[1]:
            end = self._text.find(b"*/", start)
            self._searched = (start, len(self._text) if end < 0 else end)
        return min(self._searched[1] + 2, len(self._text))

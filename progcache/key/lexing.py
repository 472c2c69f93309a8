"""The first phases of C's translation, on bytes, in time linear in the text."""

from __future__ import annotations

import re

_TRIGRAPHS = dict(zip(b"=/'()!<>-", b"#\\^[]|{}~", strict=True))
# Patterns stay uncompiled until needed: most programs need few of them.
_LEXEME = rb"""/\*.*?(?:\*/|\Z)|//[^\n]*|"(?:[^"\\\n]|\\[^\n])*"?|'(?:[^'\\\n]|\\[^\n])*'?"""
# Where a comment may not be one: raw strings, digit separators, header names and free text.
_DIALECT = rb"""R"|\d'"""
_RAW_LINE = rb"include|import|embed|error|warning|pragma"


def readings(text: bytes) -> list[bytes]:
    """The text as logical lines: once without trigraphs and, if it has any, once with them."""
    texts = [text]
    if b"?" in text and b"??" in text:
        texts.append(re.sub(rb"\?\?([=/'()!<>-])", lambda m: bytes([_TRIGRAPHS[m[1][0]]]), text))
    return [_logical_lines(each) for each in dict.fromkeys(texts)]


def _logical_lines(text: bytes) -> bytes:
    if b"\\" in text:
        text = re.sub(rb"\\[ \t\f\v]*(?:\r\n|\n\r|\r|\n)", b"", text)
    return text.replace(b"\r", b"\n").replace(b"\0", b" ")


def without_comments(text: bytes) -> bytes:
    """The text with each comment blanked, or unchanged if compilers could disagree on them."""
    lexemes = re.compile(_LEXEME, re.S)
    in_doubt = False

    def blank(lexeme: re.Match[bytes]) -> bytes:
        nonlocal in_doubt
        found, start = lexeme[0], lexeme.start()
        if not found.startswith(b"/"):
            unclosed = len(found) < 2 or found[-1] != found[0]
            dialect = re.fullmatch(_DIALECT, text[max(start - 1, 0) : start + 1])
            in_doubt |= bool(dialect) or (unclosed and b"/*" in found)
            return found
        line = text[max(start - 4096, 0) : start].rpartition(b"\n")[2]
        hides_code = line.count(b"<") > line.count(b">") or b"\n" in found
        in_doubt |= hides_code and bool(re.search(_RAW_LINE, line))
        return b" "

    stripped = lexemes.sub(blank, text)
    return text if in_doubt else stripped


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

"""Finds everything in one text that could make the preprocessor look for a file or at the clock.

The scan reads every branch of an #if. Whatever looks like a header's name is followed, even in a
string: that is quick, and an extra name does no harm. But only real tokens make a build a bypass.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from progcache import limits
from progcache.key.scan import lexing

CLOCK_WORDS = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__")
PATH_WORDS = (b"__FILE__", b"__builtin_FILE", b"__builtin_source_location")
LOOKUP_WORDS = (b"__has_include", b"__has_include_next", b"__has_embed")

_NAME = rb'"([^"\n]{1,4096})"|<([^>\n]{1,4096})>'
_IDENTIFIER = rb"[\w$\\\x80-\xff]+"
_UNSEEN = bytes([*range(33), *range(127, 256)])
# What can stand right before a directive's name: #, %:, a comment, or a Unicode blank.
_OPENER = rb"(?:[#:/\x80-\xff]|\\[uU][0-9a-fA-F]{4,8})\Z"
_TESTED = rb"(?:defined[ \t]*\(?|ifdef|ifndef|define|undef)[ \t]*\Z"
_CONDITION = rb"[ \t]*(?:#|%:)[ \t]*(?:el)?if\b(?:(?!\*/).)*\Z"
_READERS = (b"dependency", b"incbin")  # #pragma GCC dependency and .incbin also read files

_STRING_BREAKS = (b'"', b"%", b"{", b"|", b"}", b"\\")  # a word in assembly may go on after these
_ESCAPED_DOTS = (b"\\56", b"\\056", b"\\x")


class Scan:
    """The lookups in one text, by offset into `lines`. Unless exact, comments and strings count."""

    def __init__(self, text: bytes, exact: bool, trust_quotes: bool = True) -> None:
        self._readings = lexing.readings(text)
        if exact:
            self._readings = [lexing.without_comments(lines) for lines in self._readings]
        self._code = None if exact and trust_quotes else b""
        self._dotted: bool | None = None
        self.text = text
        self.lines = b"\n".join(self._readings)
        self.names: dict[bytes, int] = {}
        # Includes whose name comes from a macro, by offset: the macro, or None if it has arguments.
        self.computed: dict[int, bytes | None] = {}
        self.unreal: set[int] = set()  # the offsets in `computed` that follow no real directive
        self.opaque: int | None = None  # the first lookup that cannot be followed
        self.excess: int | None = None  # the first lookup past the limit
        base = 0
        for lines in self._readings:
            self._read(lines, base)
            base += len(lines) + 1
        # With include_next, a file's position in the search path matters.
        self.searches_on = bool(self.names or self.computed) and b"include_next" in self.lines
        self.may_have_asm = b"asm" in self.lines or lexing.pastes(self.lines)
        self.special: set[bytes] = set()
        if any(part in self.lines for part in (b"_FILE", b"__TIME", b"__DATE__", b"_location")):
            self.special = lexing.words(self.lines) & {*CLOCK_WORDS, *PATH_WORDS}

    @property
    def _only_code(self) -> bytes:
        """The lines with comments and literals hidden, or empty in doubt. Few texts need this."""
        if self._code is None:
            parts = [lexing.only_code(lines) for lines in self._readings]
            self._code = b"\n".join(parts) if all(parts) else b""
        return self._code

    @property
    def code(self) -> bytes:
        """The lines, with comments and literals hidden if they can be told from code for sure."""
        return self._only_code or self.lines

    @property
    def may_begin_assembler_directive(self) -> bool:
        """A quick test that errs towards True. It spares most inline assembly the full check."""
        if self._dotted is None:
            parts = pairwise(self.lines.split(b"."))
            dotted = {(before[-1:], after[:6].lower()) for before, after in parts}
            self._dotted = any(
                after.startswith((b"inc", b"irp", b"macro"))
                or after.lstrip(b"acimnr").startswith(_STRING_BREAKS)
                or (after.lstrip(b"acimnr ").startswith((b")", b",")) and before in b"(, \t")
                for before, after in dotted
            ) or (b"\\" in self.lines and any(dot in self.lines for dot in _ESCAPED_DOTS))
        return self._dotted

    def _read(self, lines: bytes, base: int) -> None:
        for count, (keyword, at, start, operand) in enumerate(_lookups(lines)):
            if count > 4 * limits.INCLUDES:
                self.excess = base + at
                return
            if operand.startswith((b'"', b"<")):
                self.names.setdefault(operand[1:-1], base + at)
            elif operand:
                self.computed[base + start] = None if operand.endswith(b"(") else operand
                if not self._is_real(keyword, base + at):
                    self.unreal.add(base + start)
            elif self.opaque is None and self._is_real(keyword, base + at):
                self.opaque = base + at

    def _is_real(self, keyword: bytes, at: int) -> bool:
        if not (code := self._only_code):
            return True
        if keyword in _READERS:  # these work from inside a string too
            before = lexing.line_before(self.lines, at).rstrip()
            if keyword == b"incbin":
                return before.endswith(b".") and code[at] == ord('"')
            return before.endswith((b"GCC", b"clang", b"*/"))
        if not code.startswith(keyword, at):
            return False
        before = lexing.line_before(code, at)
        if keyword == b"__has_":
            return not lexing.is_word(before[-1:])
        return before.translate(None, _UNSEEN) in (b"#", b"%:", b"") or b"\\" in before


def definitions(lines: bytes) -> Iterator[tuple[bytes, int, bytes | None]]:
    """Yields each macro's name, the offset after it, and its body if that is a header or a word.

    The name is empty if it has characters other than ASCII letters, digits and underscores.
    """
    blanks = lexing.Blanks(lines)
    for at in _occurrences(lines, b"define"):
        if not _opens_directive(lines, at):
            continue
        start = blanks.skip(at + len(b"define"))
        name = _match(_IDENTIFIER, lines, start)
        if not name or (start == at + len(b"define") and lexing.is_word(name)):
            continue
        after = start + len(name)
        start = blanks.skip(after)
        body = _match(_NAME, lines, start) or _match(rb"[A-Za-z_]\w*", lines, start)
        end = blanks.skip(start + len(body))
        whole = lines[end : end + 1] in b"\n" or lines.startswith(b"//", end)
        yield name if lexing.is_word(name) else b"", after, body if body and whole else None


def _lookups(lines: bytes) -> Iterator[tuple[bytes, int, int, bytes]]:
    """Yields each file lookup: its keyword, its offset, its operand's offset, and the operand."""
    blanks = None
    for keyword in (b"include", b"import", b"embed", *_READERS):
        for at in _occurrences(lines, keyword):
            blanks = blanks or lexing.Blanks(lines)
            end = at + len(keyword)
            if lines.startswith(b"_next", end):
                end += len(b"_next")
            if lexing.is_word(lines[end : end + 1]):
                continue  # only the start of a longer word
            start = blanks.skip(end)
            first = lines[start : start + 1]
            if keyword in _READERS:
                if lines.startswith((b'"', b'\\"', b"<"), start):
                    yield keyword, at, start, b""
            elif lines.endswith(b"__has_", 0, at):
                at -= len(b"__has_")
                before = lexing.line_before(lines, at)
                if re.search(_TESTED, before[-40:]):
                    continue
                # In a macro's body, the operand and the place of the lookup are both unknown.
                if first != b"(" or not re.match(_CONDITION, before):
                    yield b"__has_", at, start, b""
                    continue
                start = blanks.skip(start + 1)
                yield b"__has_", at, start, _operand(lines, start, blanks)
            elif _opens_directive(lines, at) and _may_begin_operand(first):
                yield keyword, at, start, _operand(lines, start, blanks)


def _may_begin_operand(byte: bytes) -> bool:
    return byte in (b'"', b"<", b"$", b"\\") or lexing.is_word(byte) or not byte.isascii()


def _operand(lines: bytes, start: int, blanks: lexing.Blanks) -> bytes:
    """Returns the operand as "name", <name>, `macro` or `macro(`, or empty for any other form."""
    if name := _match(_NAME, lines, start):
        return b"" if name.endswith((b'\\"', b"\\>")) else name
    macro = _match(_IDENTIFIER, lines, start)
    if not lexing.is_word(macro):
        return b""
    is_called = lines.startswith(b"(", blanks.skip(start + len(macro)))
    return macro + b"(" if is_called else macro


def _occurrences(lines: bytes, word: bytes) -> Iterator[int]:
    at = lines.find(word)
    while at >= 0:
        yield at
        at = lines.find(word, at + len(word))


def _opens_directive(lines: bytes, at: int) -> bool:
    while at and lines[at - 1] in b" \t\f\v":
        at -= 1
    return lines.endswith(b"#", 0, at) or bool(re.search(_OPENER, lines[max(at - 10, 0) : at]))


def _match(pattern: bytes, lines: bytes, at: int) -> bytes:
    match = re.compile(pattern).match(lines, at, at + 4100)
    return match[0] if match else b""

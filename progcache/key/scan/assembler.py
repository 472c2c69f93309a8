"""Detects inline assembly that may read a file, in source text or in a SPIR-V or LLVM module.

In source text, macros can assemble a directive from strings that stand anywhere.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product

from progcache.key.scan import lexing, pasting
from progcache.key.scan.directives import Scan
from progcache.values import reasons
from progcache.values.request import in_bitcode
from progcache.values.verdict import Uncacheable

_KEYWORDS = (b"asm", b"__asm", b"__asm__")
_READERS = (b".include", b".incbin")
_MACROS = (b".macro", b".irp")  # can spell any directive, but not the quotes around a file's name
_ESCAPE = rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|(.))"
_BARE = rb"\.(?<![\w)\].]\.)[A-Za-z]*(?![\w.])"  # an unquoted .word, which # may make a string


def file_reading_directive(scans: list[Scan], through_words: bool) -> tuple[int, int] | None:
    """Returns the scan's index and the offset where .include or .incbin may begin, or None.

    The scans must be exact. `through_words` also counts words that # may turn into strings. That
    is too strict for the C library's headers, which contain almost every word.
    """
    codes = [scan.code for scan in scans]
    macros = pasting.Macros(codes)
    if all(lexing.find_word(macros.code, word) < 0 for word in _KEYWORDS):
        pasted = macros.reaching(b"##")
        if not any(pasting.first_piece(word, pasted) for word in _KEYWORDS):
            return None
    strings = {text: (i, at) for i, scan in enumerate(scans) for at, text in _strings(scan)}
    quoted = any(b'"' in text for text in strings)
    words: set[bytes] = set()
    pieces = set(strings)
    # The # operator and raw strings can make a string of unquoted text.
    if through_words and any(_stringifies(code) or b'R"' in code for code in codes):
        quoted = True
        for i, code in enumerate(codes):
            strings |= {bare[0].lower(): (i, bare.start()) for bare in re.finditer(_BARE, code)}
            words |= lexing.words(re.sub(rb"[#.>][ \t]*include", b"", code).lower())
        pieces = {*strings, *map(bytes.lower, macros.reaching(b"#"))}
    for directive in _READERS + _MACROS if quoted else _READERS:
        heads = [directive[:i] for i in _completable(directive, set(strings), pieces, words)]
        for text, place in strings.items():
            if directive in text or text.endswith(tuple(heads)):
                return place
    return None


def _stringifies(code: bytes) -> bool:
    definitions = re.findall(rb"define.*", code)
    return any(b"#" in line.replace(b"##", b"") or b"%:" in line for line in definitions)


def _strings(scan: Scan) -> Iterator[tuple[int, bytes]]:
    """Yields each string literal's offset, and its text with escapes resolved, in lower case."""
    for lexeme in re.finditer(lexing.LEXEME, scan.lines):
        if lexeme[0].startswith(b'"'):
            text = re.sub(_ESCAPE, _unescaped, lexeme[0][1:].removesuffix(b'"')).lower()
            yield lexeme.start(), text
            if b"{" in text:  # {one|other} chooses by the assembler's dialect
                yield lexeme.start(), re.sub(rb"\|[^{|}]*|%?[{}]", b"", text)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if escape[3]:
        return escape[3] if escape[3] in b'"\\' else b" "
    return bytes([(int(escape[1], 8) if escape[1] else int(escape[2][-2:], 16)) & 0xFF])


def _completable(
    directive: bytes, strings: set[bytes], pieces: set[bytes], words: set[bytes]
) -> set[int]:
    """Returns the lengths of the directive's prefixes that pieces and one word can complete.

    Pieces are strings, and tokens that can reach #. Allowing more words would match by chance.
    """
    by_strings: set[int] = set()
    with_a_word: set[int] = set()
    for i in range(len(directive) - 1, 0, -1):
        rest = directive[i:]
        if rest in pieces or any(text.startswith(rest) for text in strings):
            by_strings.add(i)
        if rest in words or any(directive[i:j] in words for j in by_strings):
            with_a_word.add(i)
        for lengths in (by_strings, with_a_word):
            if any(directive[i:j] in pieces for j in lengths):
                lengths.add(i)
    return by_strings | with_a_word


_IN_MODULES = (b".inc", b".irp", b".mac")  # how .include, .incbin, .irp and .macro begin


def refuse_assembler_includes(module: bytes) -> None:
    if b"SPV_INTEL_inline_assembly" in module:
        found = any(directive in module.lower() for directive in _IN_MODULES)
    else:
        found = not module.startswith(b"\3\2#\7") and any(in_bitcode(module, _spellings()))
    if found:
        raise Uncacheable(reasons.COMPUTED_INCLUDE, "inline assembly may read a file")


def _spellings() -> list[bytes]:
    """Lists the directives in every mix of upper and lower case, as the assembler accepts any."""
    cases = (zip(directive, directive.upper(), strict=True) for directive in _IN_MODULES)
    return list({bytes(spelling) for letters in cases for spelling in product(*letters)})

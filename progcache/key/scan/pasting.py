"""Finds special words, such as __TIME__, that ## could paste, and the tokens that reach # or ##."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate

from progcache import limits
from progcache.key.scan import lexing
from progcache.key.scan.directives import CLOCK_WORDS, LOOKUP_WORDS, PATH_WORDS

_SPECIAL = (*CLOCK_WORDS, *PATH_WORDS, *LOOKUP_WORDS)
_MAY_BEGIN_ONE = rb"_(?<!\w_)(?:_(?:[%s]\w*)?)?(?!\w)" % bytes(word[2] for word in _SPECIAL)
_DEFINITION = rb"(?:#|%:)[ \t]*define[ \t]+(\w+)(?![$\\\x80-\xff\w])(.*)"
_CONDITION = rb"(?:#|%:)[ \t]*(?:el)?if\b.*"


def from_few_pieces(texts: list[bytes]) -> dict[bytes, bytes]:
    """Maps each special word that any two or three tokens could spell to its first piece."""
    if not may_paste_one(texts):
        return {}
    tokens: set[bytes] = set().union(*map(lexing.words, texts))
    return {
        word: word[:i]
        for word in _SPECIAL
        for i in range(1, len(word))
        if word[:i] in tokens
        for j in range(i + 1, len(word) + 1)
        if word[i:j] in tokens and (j == len(word) or word[j:] in tokens)
    }


def from_many_pieces(codes: list[bytes]) -> dict[bytes, bytes]:
    """Maps each special word that any number of tokens could spell to its first piece.

    Only tokens that can reach ## count, because short ones such as T, I, M and E are common.
    """
    macros = Macros(codes)
    pasted, pasting = macros.reaching(b"##"), macros.using(b"##")
    in_condition = any(pasting & lexing.words(line) for line in re.findall(_CONDITION, macros.code))
    words = (
        word for word in _SPECIAL if word not in LOOKUP_WORDS or in_condition or macros.in_doubt
    )
    return {word: first for word in words if (first := first_piece(word, pasted))}


def may_paste_one(texts: list[bytes]) -> bool:
    """A quick test of whether ## may paste a special word. It errs towards True."""
    if not any(map(lexing.pastes, texts)):
        return False
    beginnings = {token for text in texts for token in re.findall(_MAY_BEGIN_ONE, text)}
    return any(word.startswith(each) and word != each for word in _SPECIAL for each in beginnings)


def first_piece(word: bytes, tokens: set[bytes]) -> bytes:
    """Returns the first of two or more tokens that together spell the word, or b"" if none do."""
    ends = {len(word)}  # from each of these offsets, tokens spell the rest
    for start in range(len(word) - 1, 0, -1):
        if any(word[start:end] in tokens for end in ends):
            ends.add(start)
    return next((word[:end] for end in sorted(ends)[-2::-1] if word[:end] in tokens), b"")


class Macros:
    """Every macro definition, under any #if, in texts whose comments and strings are hidden."""

    def __init__(self, codes: list[bytes]) -> None:
        self.code = b"\n".join(codes).replace(b"%:", b"#")
        self._definitions = re.findall(_DEFINITION, self.code)
        self._rest = re.sub(_DEFINITION, b"", self.code)
        self._bodies: dict[bytes, set[bytes]] = {}
        self._users: dict[bytes, set[bytes]] = {}  # for each word, the macros that contain it
        for name, body in self._definitions:
            self._bodies.setdefault(name, set()).update(words := lexing.words(body))
            for word in words:
                self._users.setdefault(word, set()).add(name)
        # If the definitions cannot be parsed for sure, any token may reach any macro.
        self.in_doubt = (
            b"/*" in self.code
            or lexing.find_word(self._rest, b"define") >= 0
            or not all(_is_balanced(body) for _, body in self._definitions)
        )

    def using(self, operator: bytes) -> set[bytes]:
        """Returns the macros that use the operator, directly or through another macro."""
        return _closure({name for name, body in self._definitions if operator in body}, self._users)

    def reaching(self, operator: bytes) -> set[bytes]:
        """The tokens that may become an operand of # or ##. An operand of ## counts for # too."""
        using = self.using(operator)
        if self.in_doubt or (calls := _calls(self._rest, using)) is None:
            return lexing.words(self.code)
        tokens = set().union(*(self._bodies[name] for name in using), *map(lexing.words, calls))
        for _ in range(limits.MACRO_DEPTH):
            tokens = _closure(tokens, self._bodies)
            # A macro's name may itself be pasted.
            others = self._bodies.keys() - tokens
            more = {name for name in others if first_piece(name[:256], tokens)}
            if not more:
                return tokens
            tokens |= more
        return lexing.words(self.code)


def _closure(start: set[bytes], leads_to: dict[bytes, set[bytes]]) -> set[bytes]:
    found, queue = set(start), list(start)
    for word in queue:
        new = leads_to.get(word, set()) - found
        queue += new
        found |= new
    return found


def _is_balanced(text: bytes) -> bool:
    depths = [0, *accumulate(lexing.NESTING[sign] for sign in re.findall(rb"[()]", text))]
    return min(depths) == depths[-1] == 0


def _calls(code: bytes, names: set[bytes]) -> list[bytes] | None:
    """Returns the outermost calls that contain one of the names, or None if an end is unclear."""
    calls = [code]
    # Cutting into statements first is far quicker, as few have such a name.
    for beginning in (rb";", rb"\w+|[;{}]"):
        parts = (part for each in calls for part in _outermost(each, beginning))
        calls = [part for part in parts if not names.isdisjoint(lexing.words(part))]
    # With a directive inside it, a call may end elsewhere than it seems to.
    return None if any(b"#" in call[: call.rfind(b")") + 1] for call in calls) else calls


def _outermost(code: bytes, beginning: bytes) -> Iterator[bytes]:
    """Cuts before each `beginning` that is outside parentheses. An unclosed one runs to the end."""
    start = depth = 0
    for token in re.finditer(beginning + rb"|[()]", code):
        if not depth and token[0] != b"(":
            yield code[start : token.start()]
            start = token.start()
        depth = max(depth + lexing.NESTING.get(token[0], 0), 0)
    yield code[start:]

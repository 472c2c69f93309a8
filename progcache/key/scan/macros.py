"""Expands C macros, as far as needed to find the header that an `#include MACRO` names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from progcache import limits
from progcache.key.scan import directives, lexing
from progcache.system.files import content_of
from progcache.values import reasons
from progcache.values.text import readable
from progcache.values.verdict import Uncacheable

_BLANK = b" "  # counts as a token, since the # operator and <…> keep blanks
_TOKEN = lexing.LEXEME + (
    rb"|[ \t\f\v]+|\.?\d(?:[eEpP][+-]|[\w.\x80-\xff])*|[\w$\x80-\xff]+"
    rb"|##|%:%:|%:|\.\.\.|->|>>|>=|\\[uU][0-9a-fA-F]{4}|[^\n]"
)
_DIGRAPHS = {b"%:": b"#", b"%:%:": b"##"}
# The macros that OpenCL C and the compilers predefine, except those in driver headers that the
# scan can read. A test asks each driver for macros that are missing here.
_DRIVERS_MACRO = b"|".join(
    [
        rb"(__|CL_|CLK_|FLT_|DBL_|HALF_|FP_|M_|ATOMIC_|as_|cles_|_OPENCL_|POCL_|LLVM_)\w*",
        rb"cl_(khr|ext|exp|intel|amd|nv|arm|clang|APPLE|pocl)_\w*",
        rb"[SU]?(CHAR|SHRT|INT|LONG)_(BIT|MIN|MAX)|HUGE_VALF?|MAX_WORK_DIM|MAXFLOAT|INFINITY|NAN",
        rb"NULL|NDEBUG|true|false|inline|kernel_exec|_LP64|_Pragma",
        # Intel's GPU driver.
        rb"(DECL|INTEL|NAMED_BARRIER|WG_BROADCAST)_[A-Z\d_]+|intel_sub_group_\w+",
        rb"atomic_\w+_prototype_addrspace",
        # NVIDIA.
        rb"(GPU|NVCL)_[A-Z\d_]+|GEN_ADDR|(INT_FLOAT|LONG_DOUBLE)_UNION|vstorea?_half\d*",
        rb"convert_u?(char|short|int|long|float|double)\d\w*",
        rb"atomic_(add|and|cmpxchg|dec|inc|max|min|or|sub|xchg|xor)",
        rb"half_(cos|divide|exp\d*|log\d*|recip|r?sqrt|sin|tan)",
    ]
)


def is_the_drivers(word: bytes) -> bool:
    """Whether drivers are known to define this macro, with a value that we cannot know."""
    return re.fullmatch(_DRIVERS_MACRO, word) is not None


def unknown(what: bytes) -> Uncacheable:
    return Uncacheable(
        reasons.COMPUTED_INCLUDE, f"the header's name may depend on {readable(what)}"
    )


class StepLimit:
    """Counts the work of expanding macros, which may be exponential, and ends it at a limit."""

    def __init__(self) -> None:
        self._left = limits.MACRO_STEPS

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            cause = f"expanding macros takes more than {limits.MACRO_STEPS:,} steps"
            raise Uncacheable(reasons.OVER_LIMIT, cause)


def tokens_at(lines: bytes, at: int, limit: StepLimit) -> tuple[bytes, ...]:
    """Returns the tokens from this offset to the end of the line."""
    tokens, match = [], re.compile(_TOKEN).match
    while found := match(lines, at):
        token, at = found[0], found.end()
        limit.spend(1 + len(token) // 16)
        if token.isspace() or token.startswith((b"/*", b"//")):
            token = _BLANK
        elif token[:1] not in b"\"'" and _may_hide_a_blank(token):
            raise unknown(b"a Unicode blank or escape")
        tokens.append(token)
    return tuple(tokens)


def _may_hide_a_blank(token: bytes) -> bool:
    if token.isascii():
        return token.startswith((b"\\u", b"\\U"))
    return any(each.isspace() or each == "\u180e" for each in token.decode("utf-8", "replace"))


class Macro(NamedTuple):
    parameters: dict[bytes, int] | None  # name to position; None if the macro is not function-like
    variadic: bool
    body: list[bytes]

    @classmethod
    def of(cls, tokens: tuple[bytes, ...]) -> Macro:
        """Parses the tokens that follow the name in a #define."""
        if tokens[:1] != (b"(",) or b")" not in tokens:
            return cls(None, False, _trimmed(tokens))
        end = tokens.index(b")")
        listed = b"".join(tokens[1:end]).replace(_BLANK, b"")
        names = [name.removesuffix(b"...") or b"__VA_ARGS__" for name in listed.split(b",")]
        parameters = {name: i for i, name in enumerate(names) if listed}
        return cls(parameters, listed.endswith(b"..."), _trimmed(tokens[end + 1 :]))


class _Painted(bytes):
    """A macro's name, met inside its own expansion. It never expands again."""


class _End(bytes):
    """Marks where the expansion of the macro of this name ends."""


class _Invalid(Exception):
    """The chosen definitions would be a compile error, so they name no header."""


class Expansion:
    """One expansion of an include's operand, with one definition chosen for each macro."""

    def __init__(
        self,
        alternatives: Callable[[bytes], list[Macro | None]],
        chosen: dict[bytes, Macro | None],
        limit: StepLimit,
    ) -> None:
        self.others: list[dict[bytes, Macro | None]] = []  # the choices that remain to be tried
        self._alternatives = alternatives
        self._chosen = chosen
        self._limit = limit
        self._active: set[bytes] = set()

    def header_name(self, operand: Sequence[bytes]) -> bytes:
        """Returns the header's name that the operand expands to, or b"" if it gives none."""
        tokens = self._expand(operand, 0)
        try:
            first = next((token for token in tokens if token != _BLANK), b"")
            if first == b"<":
                return b"".join(_collapsed(list(takewhile(lambda token: token != b">", tokens))))
        except _Invalid:
            return b""
        return first[1:-1] if first.startswith(b'"') else b""

    def _expand(self, tokens: Sequence[bytes], depth: int) -> Iterator[bytes]:
        if depth > limits.MACRO_DEPTH:
            cause = f"macro calls nest deeper than {limits.MACRO_DEPTH}"
            raise Uncacheable(reasons.OVER_LIMIT, cause)
        ahead = list(reversed(tokens))
        while token := self._take(ahead):
            macro = None if isinstance(token, _Painted) else self._macro(token)
            if macro is None or (macro.parameters is not None and not self._is_call(ahead)):
                yield token
                continue
            arguments = [] if macro.parameters is None else self._arguments(macro, ahead)
            body = self._substituted(macro, arguments, depth)
            self._active.add(token)
            ahead += [_End(token), *reversed(body)]

    def _take(self, ahead: list[bytes]) -> bytes:
        while ahead:
            token = ahead.pop()
            self._limit.spend(1 + len(token) // 16)
            if not isinstance(token, _End):
                return _Painted(token) if token in self._active else token
            self._active.discard(token)
        return b""

    def _macro(self, name: bytes) -> Macro | None:
        if name not in self._chosen:
            first, *rest = self._alternatives(name)
            if first is None:
                return None
            self._limit.spend(len(rest) * (1 + len(self._chosen)))
            self.others += [self._chosen | {name: other} for other in rest]
            self._chosen[name] = first
        return self._chosen[name]

    def _is_call(self, ahead: list[bytes]) -> bool:
        for token in reversed(ahead):
            self._limit.spend(1)
            if token != _BLANK and not isinstance(token, _End):
                return token == b"("
        return False

    def _arguments(self, macro: Macro, ahead: list[bytes]) -> list[list[bytes]]:
        count = len(macro.parameters or ())
        while self._take(ahead) != b"(":
            pass
        arguments: list[list[bytes]] = [[]]
        depth = 0
        while (token := self._take(ahead)) != b")" or depth:
            if not token:
                raise _Invalid
            depth += lexing.NESTING.get(token, 0)
            if token == b"," and not depth and not (macro.variadic and len(arguments) == count):
                arguments.append([])
            else:
                arguments[-1].append(token)
        if macro.variadic and len(arguments) < count:
            arguments.append([])
        if len(arguments) < count or len(arguments) > max(count, 1):
            raise _Invalid
        return [_trimmed(argument) for argument in arguments]

    def _substituted(self, macro: Macro, arguments: list[list[bytes]], depth: int) -> list[bytes]:
        parameters = macro.parameters or {}
        self._limit.spend(len(macro.body))
        solid = [(i, token) for i, token in enumerate(macro.body) if token != _BLANK]
        signs = [b"", *(_DIGRAPHS.get(token, token) for _, token in solid), b""]
        result: list[bytes] = []  # an empty token holds the place of an empty argument
        pasting, after = False, 0
        for (i, token), before, sign, following in zip(
            solid, signs, signs[1:], signs[2:], strict=False
        ):
            stringified = before == b"#" and token in parameters
            if i > after and not (pasting or stringified or sign == b"##"):
                result.append(_BLANK)
            after = i + 1
            if token == b"__VA_OPT__" or (macro.variadic and (before, sign) == (b",", b"##")):
                raise unknown(b"an optional part of a variadic macro")
            pasting |= sign == b"##"
            if sign == b"##" or (sign == b"#" and following in parameters):
                continue
            if token not in parameters:
                new = [token]
            elif stringified:
                new = [_stringified(arguments[parameters[token]])]
            elif pasting or following == b"##":
                new = arguments[parameters[token]] or [b""]
            else:
                new = _trimmed(list(self._expand(arguments[parameters[token]], depth + 1)))
            self._limit.spend(len(new) + sum(map(len, new)) // 16)
            if pasting and result:
                new = [*self._pasted(result.pop(), new[0]), *new[1:]]
            result += new
            pasting = False
        # The first token is spaced as the macro's name was.
        first = next((i for i, token in enumerate(result) if token.strip()), 0)
        return [token for token in result[first:] if token]

    def _pasted(self, left: bytes, right: bytes) -> Sequence[bytes]:
        return tokens_at(left + right, 0, self._limit) if left and right else [left or right]


def _stringified(tokens: list[bytes]) -> bytes:
    return b'"%s"' % b"".join(
        re.sub(rb'["\\]', rb"\\\g<0>", token) if token[:1] in b"\"'" else token
        for token in _collapsed(tokens)
    )


def _collapsed(tokens: list[bytes]) -> list[bytes]:
    pairs = zip(tokens, [b"", *tokens], strict=False)
    return [token for token, before in pairs if not token == before == _BLANK]


def _trimmed(tokens: Sequence[bytes]) -> list[bytes]:
    solid = [i for i, token in enumerate(tokens) if token != _BLANK]
    return list(tokens[solid[0] : solid[-1] + 1]) if solid else []


class Definitions:
    """Every definition of every macro, whatever #if surrounds it."""

    def __init__(self, other_readings: bytes, drivers_headers: tuple[str, ...]) -> None:
        """`other_readings` is `ParsedOptions.other_defines`."""
        self._drivers_headers = drivers_headers
        self._bodies: dict[bytes, set[bytes | None]] = {}
        self._places: dict[bytes, list[tuple[bytes, int]]] = {}
        self._macros: dict[bytes, list[Macro | None]] = {}
        self._aliased: dict[bytes, set[bytes] | None] = {}
        self._expanded: dict[tuple[bytes, ...], set[bytes]] = {}
        self._limit = StepLimit()
        for lines in lexing.readings(other_readings):
            for name, after, _ in directives.definitions(lines):
                self._places.setdefault(name, []).append((lines, after))

    def read(self, lines: bytes) -> None:
        for name, after, body in directives.definitions(lines):
            self._bodies.setdefault(name, set()).add(body)
            self._places.setdefault(name, []).append((lines, after))
            self._aliased.clear()
            if self._macros.pop(name, None) or not name:
                self._expanded.clear()

    def aliased(self, macro: bytes) -> set[bytes] | None:
        """Returns the macro's header names if every body is a name or another macro, else None."""
        if macro not in self._aliased:
            self._aliased[macro] = self._follow_aliases(macro)
        return self._aliased[macro]

    def _follow_aliases(self, first: bytes) -> set[bytes] | None:
        names, queue, seen = set(), [first], {first}
        for macro in queue:
            bodies = self._bodies.get(macro, set())
            self._limit.spend(len(bodies))
            # An undefined name with __ may be the driver's macro. Any other names no header.
            if b"" in self._bodies or (not bodies and macro.startswith(b"__")):
                return None
            for body in bodies:
                if body is None or (body.startswith(b"<") and self._expands(body)):
                    return None
                if body[:1] in b'"<':
                    names.add(body[1:-1])
                elif body not in seen:
                    seen.add(body)
                    queue.append(body)
        return names

    def _expands(self, angled: bytes) -> bool:
        """Whether <a.h> in a macro's body may change: its macros expand and its blanks collapse."""
        return bool(re.search(rb"\s|/[*/]", angled)) or any(
            word in self._bodies or self._may_be_the_drivers(word) for word in lexing.words(angled)
        )

    def _may_be_the_drivers(self, word: bytes) -> bool:
        return is_the_drivers(word) or word in _defined_in(self._drivers_headers)

    def expanded(self, lines: bytes, at: int) -> set[bytes]:
        """The names that the rest of this line may expand to."""
        if b"" in self._places:
            raise unknown(b"a macro whose name is not ASCII")
        operand = tokens_at(lines, at, self._limit)
        if operand not in self._expanded:
            names = set()
            # Each run picks one definition for each macro, and queues the other choices.
            choices: list[dict[bytes, Macro | None]] = [{}]
            while choices:
                run = Expansion(self._alternatives, choices.pop(), self._limit)
                names.add(run.header_name(operand))
                choices += run.others
            self._expanded[operand] = names - {b""}
        return self._expanded[operand]

    def _alternatives(self, name: bytes) -> list[Macro | None]:
        """Lists the macro's definitions, and then None, since it may also be undefined."""
        if name not in self._macros:
            if lexing.is_word(name) and self._may_be_the_drivers(name):
                raise unknown(name + b", which the driver may define")
            places = self._places.get(name, [])
            bodies = dict.fromkeys(tokens_at(*place, self._limit) for place in places)
            self._macros[name] = [*map(Macro.of, bodies), None]
        return self._macros[name]


@lru_cache(maxsize=8)
def _defined_in(headers: tuple[str, ...]) -> frozenset[bytes]:
    texts = map(content_of, headers)
    return frozenset(name for text in texts for name in re.findall(rb"define[ \t]+(\w+)", text))

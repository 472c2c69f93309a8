"""The header names that macros may stand for, over every definition that could hold."""

from __future__ import annotations

import re
from functools import lru_cache

from progcache.key import directives, lexing
from progcache.key.expansion import Budget, Expansion, Macro, is_the_drivers, tokens_at, unknown
from progcache.model.environment import content_of


class Definitions:
    """Every definition of every macro, whatever #if surrounds it."""

    def __init__(self, other_readings: bytes, drivers_headers: tuple[str, ...]) -> None:
        """The other readings are what a driver's handling of quotes may make of the options."""
        self._drivers_headers = drivers_headers
        self._bodies: dict[bytes, set[bytes | None]] = {}
        self._places: dict[bytes, list[tuple[bytes, int]]] = {}
        self._macros: dict[bytes, list[Macro | None]] = {}
        self._aliased: dict[bytes, set[bytes] | None] = {}
        self._expanded: dict[tuple[bytes, ...], set[bytes]] = {}
        self._budget = Budget()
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
        """The names, if the macro only ever leads to a name or another macro. Else None."""
        if macro not in self._aliased:
            self._aliased[macro] = self._follow_aliases(macro)
        return self._aliased[macro]

    def _follow_aliases(self, first: bytes) -> set[bytes] | None:
        names, queue, seen = set(), [first], {first}
        for macro in queue:
            bodies = self._bodies.get(macro, set())
            self._budget.spend(len(bodies))
            # A reserved name may be the driver's own macro. Any other includes nothing.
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
        """From a macro, <a.h> is tokens: macros among them expand, and blanks may collapse."""
        return bool(re.search(rb"\s|/[*/]", angled)) or any(
            word in self._bodies or self._may_be_the_drivers(word) for word in lexing.words(angled)
        )

    def _may_be_the_drivers(self, word: bytes) -> bool:
        return is_the_drivers(word) or word in _defined_in(self._drivers_headers)

    def expanded(self, lines: bytes, at: int) -> set[bytes]:
        """The names that the rest of this line may expand to."""
        if b"" in self._places:
            raise unknown(b"a macro whose name is not ASCII")
        operand = tokens_at(lines, at, self._budget)
        if operand not in self._expanded:
            names = set()
            # Each run takes one definition for each macro, and notes the turns not taken.
            choices: list[dict[bytes, Macro | None]] = [{}]
            while choices:
                run = Expansion(self._alternatives, choices.pop(), self._budget)
                names.add(run.header_name(operand))
                choices += run.others
            self._expanded[operand] = names - {b""}
        return self._expanded[operand]

    def _alternatives(self, name: bytes) -> list[Macro | None]:
        """The last is None: where it is used, any macro may be undefined."""
        if name not in self._macros:
            if lexing.is_word(name) and self._may_be_the_drivers(name):
                raise unknown(name + b", which the driver may define")
            places = self._places.get(name, [])
            bodies = dict.fromkeys(tokens_at(*place, self._budget) for place in places)
            self._macros[name] = [*map(Macro.of, bodies), None]
        return self._macros[name]


@lru_cache(maxsize=8)
def _defined_in(headers: tuple[str, ...]) -> frozenset[bytes]:
    texts = map(content_of, headers)
    return frozenset(name for text in texts for name in re.findall(rb"define[ \t]+(\w+)", text))

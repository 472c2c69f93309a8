"""The header scan: finds every file that a driver's preprocessor might read for a source.

Drivers search folders in different orders, so every file that a name could mean goes into the key.
A "slot" is one place to search: an -I folder, the working directory, the folder of the including
file, or one of the driver's folders.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from progcache import limits
from progcache.key import recall
from progcache.key.identity import Includes
from progcache.key.options import ParsedOptions
from progcache.key.recall import Disk, File, Found
from progcache.key.scan import assembler, directives, lexing, pasting
from progcache.key.scan.directives import Scan
from progcache.key.scan.macros import Definitions
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import digest, digest_named
from progcache.values.request import Files
from progcache.values.text import readable
from progcache.values.verdict import Reason, Uncacheable

# Portable sources include these headers under an #ifdef for the host. Keys of format 1 leave out
# the system's copies, so their digest is checked apart from the key, as `Key.c_library`.
_C_LIBRARY = frozenset(
    b"%s.h" % name
    for name in b"assert complex ctype errno fenv float inttypes limits locale malloc math memory "
    b"pthread signal stdarg stdbool stddef stdint stdio stdlib string sys/time sys/types tgmath "
    b"time unistd wchar".split()
)

# Every slot finds the same file for an absolute name. Of the driver's folders, only these two are
# tried for such a name, because more would change keys that are already stored.
_SLOTS_OF_FORMAT_1 = ("/usr/local/include", "/usr/include")

# Programs share headers. Scans are remembered by content, so every file is still read.
_remembered_scan = lru_cache(maxsize=64)(Scan)
_OPTIONS = "the options"
_ESCAPES = {byte: f"\\x{byte:02x}" for byte in (*range(32), *range(127, 256))}
_ESCAPES |= {9: "\\t", 10: "\\n", 13: "\\r", 92: "\\\\"}


class _Input:
    """One text that the preprocessor reads: the source, the -D options or a header."""

    def __init__(self, label: str, scan: Scan, path: bytes | None, dot: bytes, depth: int) -> None:
        self.label = label
        self.scan = scan
        self.directory = None if path is None else os.path.dirname(path)
        self.dot = dot  # what a compiler puts before a path that it found in the working directory
        self.depth = depth


def find_headers(
    source: bytes, embedded: Files, options: ParsedOptions, includes: Includes, directory: str
) -> tuple[Found, bytes]:
    """Returns the headers found, and a scan list for `recall`.

    The list is empty if the result also depends on embedded headers or on the headers' paths.
    """

    def searched(follows_c_library: bool) -> tuple[_Search, Found]:
        """Tries a quick search, which takes comments for code. At any doubt, runs an exact one.

        Stored keys hold the names that the quick search finds in comments. So it must keep giving
        up in the same cases, even when the doubt lies in a comment.
        """
        with suppress(Uncacheable):
            search = _Search(options, includes, directory, follows_c_library, exact=False)
            return search, search.run(source, embedded)
        search = _Search(options, includes, directory, follows_c_library, exact=True)
        try:
            return search, search.run(source, embedded)
        except Uncacheable as why:
            raise Uncacheable(why.reason, f"{search.place}: {why.detail}") from None

    search, found = searched(follows_c_library=False)
    is_plain = not embedded and "header paths" not in found.ingredients
    if search.names_c_library:
        search, whole = searched(follows_c_library=True)
        if whole.ingredients != found.ingredients:
            found = found._replace(
                stamps=whole.stamps, c_library=digest_named(whole.ingredients)[:32]
            )
    return found, recall.listed(search.candidates, found) if is_plain else b""


class _Search:
    def __init__(
        self,
        options: ParsedOptions,
        includes: Includes,
        directory: str,
        follows_c_library: bool,
        exact: bool,
    ) -> None:
        self.names_c_library = False
        self._options = options
        self._includes = includes
        self._follows_c_library = follows_c_library
        self._exact = exact
        self._disk = Disk(directory, skip_folders=exact)
        self._texts: list[_Input] = []
        self._at: tuple[_Input, int] | str = _OPTIONS  # the current place, for messages
        self._files: dict[object, tuple[int, File]] = {}
        self._scanned: set[tuple[int, bytes]] = set()  # each file's number, and its folder
        self.candidates: dict[bytes, recall.Candidate] = {}
        self._paths: list[bytes] = []
        self._looked: set[tuple[bytes | None, bytes]] = set()
        self._layout: list[tuple[bytes, dict[str, tuple[int, bytes]], bool]] = []
        self._contents: dict[bytes, set[str]] = {}

    @property
    def place(self) -> str:
        if isinstance(self._at, str):
            return self._at
        text, at = self._at
        if text.label == _OPTIONS:
            return _OPTIONS
        return f"{text.label}, line {lexing.line_number(text.scan.text, at)}"

    def run(self, source: bytes, embedded: Files) -> Found:
        given = [("the source", source), (_OPTIONS, self._options.defines), *embedded]
        for label, content in given:
            if content:
                self._at = label
                self._disk.count(content)
                self._add(_Input(label, _scan(label, content, self._exact), None, b"", 0))
        self._at = _OPTIONS
        for name in self._options.forced:
            self._look_for(name, None)
        self._follow()
        self._refuse_assembler_includes()
        ingredients = {f"embedded header {name}": digest(text) for name, text in embedded}
        if embedded:  # the first of two with one name wins
            ingredients["header order"] = digest(*(text for _, text in embedded))
        ingredients |= self._ingredients(self._uses_paths())
        stamps = tuple(file.stamp for _, file in self._files.values())
        return Found(ingredients, stamps, tuple(self._paths), "")

    def _follow(self) -> None:
        """Follows literal names, then computed ones, until neither finds a new file."""
        definitions = None
        followed = read = 0
        for _ in range(limits.INCLUDE_DEPTH):
            while followed < len(self._texts):
                self._look_for_all(self._texts[followed].scan.names, self._texts[followed])
                followed += 1
            computing = [text for text in self._texts if text.scan.computed]
            if not computing:
                return
            self._limit_macros()
            if definitions is None:
                definitions = Definitions(self._options.other_defines, self._includes.own_headers)
            for text in self._texts[read:]:
                definitions.read(text.scan.lines)
            read = followed
            for text in computing:
                self._look_for_all(self._computed_names(text, definitions), text)
            if followed == len(self._texts):
                if self._exact:
                    self._refuse_names_of_no_file(definitions)
                return
        raise _too_deep()

    def _refuse_names_of_no_file(self, definitions: Definitions) -> None:
        """Refuses a computed name that no file has: a macro of the driver may give another name."""
        for text in self._texts:
            for at, macro in text.scan.computed.items():
                if at in text.scan.unreal or (macro and definitions.aliased(macro) is not None):
                    continue
                names = definitions.expanded(text.scan.lines, at)
                if names and names.isdisjoint(self._contents):
                    self._at = (text, at)
                    cause = f"no header is named {readable(min(names))}, which the macro expands to"
                    raise Uncacheable(reasons.COMPUTED_INCLUDE, cause)

    def _computed_names(self, text: _Input, definitions: Definitions) -> dict[bytes, int]:
        names: dict[bytes, int] = {}
        aliases = set()
        for at, macro in text.scan.computed.items():
            if macro in aliases:
                continue
            self._at = (text, at)
            found = definitions.aliased(macro) if macro else None
            if found is not None:
                aliases.add(macro)
            elif not self._exact:
                raise Uncacheable(reasons.COMPUTED_INCLUDE)
            elif at not in text.scan.unreal:
                found = definitions.expanded(text.scan.lines, at)
            names |= dict.fromkeys(found or (), at)
        return names

    def _add(self, text: _Input) -> None:
        if text.depth > limits.INCLUDE_DEPTH:
            raise _too_deep()
        if text.scan.excess is not None:
            self._at = (text, text.scan.excess)
            raise _too_many()
        if (at := text.scan.opaque) is not None:
            self._at = (text, at)
            lookup = text.scan.lines[at : at + 60].partition(b"\n")[0]
            raise Uncacheable(reasons.COMPUTED_INCLUDE, f"cannot follow {readable(lookup)}")
        self._texts.append(text)

    def _look_for_all(self, names: dict[bytes, int], text: _Input) -> None:
        for name in sorted(names):
            self._at = (text, names[name])
            self._look_for(name, text)

    def _look_for(self, name: bytes, text: _Input | None) -> None:
        beside, dot, depth = (text.directory, text.dot, text.depth) if text else (None, b"", 0)
        if (beside, name) in self._looked:
            return
        self._looked.add((beside, name))
        if len(self._looked) > limits.INCLUDES:
            raise _too_many()
        slots = {f"I{i}": directory for i, directory in enumerate(self._options.directories)}
        slots["cwd"] = b""
        if beside is not None:
            slots["beside"] = beside
        self.names_c_library |= name in _C_LIBRARY
        if name not in _C_LIBRARY or self._follows_c_library:
            slots |= {
                each: os.fsencode(each)
                for each in self._includes.directories
                if each in _SLOTS_OF_FORMAT_1 or not os.path.isabs(name)
            }
        dots = {"cwd": b".", "beside": dot}
        found = {}
        for slot, directory in slots.items():
            path = os.path.join(directory, name)
            # A folder that the driver makes up (*) has no user's files, but ".." leads out of it.
            if slot.endswith("*") and b"*" in (path := os.path.normpath(path)):
                continue
            if path not in self.candidates:
                self.candidates[path] = self._open(path, dots.get(slot, b""), depth + 1)
            if candidate := self.candidates[path]:
                found[slot] = candidate[:2]
                self._contents.setdefault(name, set()).add(candidate[2])
        # If the only candidate is in an -I folder, every search order ends at the same file.
        certain = len(set(found.values())) == 1 and next(iter(found)).startswith("I")
        self._layout.append((name, found, certain))

    def _open(self, path: bytes, dot: bytes, depth: int) -> recall.Candidate:
        """Returns the file as a candidate, and adds its text to those that must be followed."""
        if (file := self._disk.open(path)) is None:
            return None
        shown = os.path.join(dot, path)
        self._paths.append(shown)
        number, _ = self._files.setdefault(file.identity, (len(self._files), file))
        # A linked file's includes are searched beside the link, so scan it once for each folder.
        home = file.home
        if (number, home) not in self._scanned:
            self._scanned.add((number, home))
            scan = _scan("", file.content, self._exact, shared=True)
            self._add(_Input(readable(shown), scan, path, dot, depth))
        return number, home, file.digest

    def _limit_macros(self) -> None:
        """Refuses too many macros: the scan follows them far more slowly than a compiler."""
        if sum(text.scan.lines.count(b"define") for text in self._texts) > limits.MACROS:
            self._at = "the source"
            cause = f"more than {limits.MACROS} macros are defined, too many to check"
            raise Uncacheable(reasons.OVER_LIMIT, cause)

    def _exact_scans(self) -> list[Scan]:
        return [
            text.scan if self._exact else _scan(text.label, text.scan.text, True, text.depth > 0)
            for text in self._texts
        ]

    def _refuse_assembler_includes(self) -> None:
        if not any(text.scan.may_have_asm for text in self._texts):
            return
        if not any(text.scan.may_begin_assembler_directive for text in self._texts):
            return
        self._limit_macros()
        through_words = not self._follows_c_library
        if found := assembler.file_reading_directive(self._exact_scans(), through_words):
            index, at = found
            self._at = (self._texts[index], at)
            raise Uncacheable(reasons.COMPUTED_INCLUDE, "inline assembly may read a file")

    def _uses_paths(self) -> bool:
        """Whether __FILE__ or the like may be used. Raises for clock macros and pasted lookups."""
        scans = [text.scan for text in self._texts]
        pasted, of_many = {}, {}
        if pasting.may_paste_one(lines := [scan.lines for scan in scans]):
            self._limit_macros()
            pasted = pasting.from_few_pieces(lines)
            of_many = pasting.from_many_pieces([scan.code for scan in self._exact_scans()])
        special = set(pasted).union(of_many, *(scan.special for scan in scans))
        if special.difference(directives.PATH_WORDS):
            pasted = of_many | pasting.from_few_pieces([scan.code for scan in scans])
            for word in directives.CLOCK_WORDS:
                self._refuse(word, reasons.CLOCK, f"it uses {readable(word)}")
            for word in sorted(set(pasted).difference(directives.PATH_WORDS)):
                is_clock = word in directives.CLOCK_WORDS
                reason = reasons.CLOCK if is_clock else reasons.COMPUTED_INCLUDE
                self._refuse(pasted[word], reason, f"## may paste {readable(word)} together")
        return not special.isdisjoint(directives.PATH_WORDS)

    def _refuse(self, token: bytes, reason: Reason, cause: str) -> None:
        for text in self._texts:
            if token in text.scan.lines and (at := lexing.find_word(text.scan.code, token)) >= 0:
                self._at = (text, at)
                raise Uncacheable(reason, cause)

    def _ingredients(self, uses_paths: bool) -> dict[str, str]:
        if not self._layout:
            return {}
        ingredients = {
            f"header {os.fsdecode(name)}": " ".join(sorted(self._contents[name]))
            for name in sorted(self._contents)
        }
        order_matters = any(text.scan.searches_on for text in self._texts)
        layout: list[tuple[str, str | int]] = []
        for name, found, certain in self._layout:
            quoted = "b" + _quoted(name.decode("latin-1"))
            if certain and not order_matters:
                layout.append((quoted, min(found.values())[0]))
            else:
                slots = ((_quoted(slot), number) for slot, (number, _) in found.items())
                layout.append((quoted, _listed(slots)))
        contents = (file.digest.encode() for _, file in self._files.values())
        ingredients["header layout"] = digest(_listed(layout).encode(), *contents)
        if uses_paths:
            paths = [path for path, candidate in self.candidates.items() if candidate]
            ingredients["header paths"] = digest(*paths, *map(self._disk.real, paths))
        return ingredients


def _scan(label: str, content: bytes, exact: bool, shared: bool = False) -> Scan:
    trust_quotes = label != _OPTIONS  # drivers differ in which quotes of an option they pass on
    if shared and len(content) < limits.REMEMBERED_HEADER_BYTES:
        return _remembered_scan(content, exact, trust_quotes)
    return Scan(content, exact, trust_quotes)


def _listed(pairs: Iterable[tuple[str, str | int]]) -> str:
    """Encodes the header layout, with `_quoted`. Stored keys depend on every byte of the result."""
    return "[" + ", ".join([f"({name}, {value})" for name, value in pairs]) + "]"


def _quoted(text: str) -> str:
    text = text.translate(_ESCAPES)
    if "'" in text and '"' not in text:
        return f'"{text}"'
    return "'" + text.replace("'", "\\'") + "'"


def _too_deep() -> Uncacheable:
    return Uncacheable(reasons.OVER_LIMIT, f"includes nest deeper than {limits.INCLUDE_DEPTH}")


def _too_many() -> Uncacheable:
    return Uncacheable(reasons.OVER_LIMIT, f"there are more than {limits.INCLUDES} includes")

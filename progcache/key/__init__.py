"""Makes the key of one program on one device, without calling a driver or a database.

Also corrects the headers' paths in a stored build log, since a key leaves those paths out.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import eq
from typing import NamedTuple

from progcache import limits
from progcache.key import options, recall
from progcache.key.identity import Identity
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import digest, digest_named, key_beside
from progcache.values.request import BuildRequest
from progcache.values.verdict import Uncacheable

# Finds the paths in a build log. Clang begins a line with the path. PoCL puts the severity first,
# and adds the place where a macro was spelled.
_PLACE = (
    rb"(?m)(^(?:In file included from |(?:warning|error|note|remark): )?"
    rb"|<Spelling=|\((?:unnamed|anonymous)(?: \w+)? at )"
    rb"(.{1,4096}?)(?=:\d+:(?:\d+(?:: |[>)]| <)|\r?$))"
)


class Key(NamedTuple):
    digest: str  # where the entry lies
    first_digest: str  # the same, unless `beside` has made way for another build of the driver
    program: dict[str, str]  # the ingredients from the request and its headers
    identity: Identity
    headers: dict[str, str]  # the part of `program` that comes from headers
    stamps: tuple[tuple[int, int], ...]  # the headers' times, which reveal an edit that was undone
    paths: tuple[bytes, ...] = ()  # the headers found, as the compiler would name them
    new_scan: tuple[bytes, bytes] | None = None  # the name of a new scan's list, and that list
    c_library: str = ""  # a digest of the C library's headers; checked, but no part of the key
    is_scanned: bool = True

    def beside(self, driver_build: str) -> "Key":
        """The key for an entry of this build, if another build's entry has the key itself."""
        return self._replace(digest=key_beside(self.first_digest, driver_build, self.c_library))

    @property
    def ingredients(self) -> dict[str, str]:
        return self.program | self.identity.fields

    @classmethod
    def of(
        cls,
        request: BuildRequest,
        identity: Identity,
        inputs: Sequence["Key"] = (),
        with_scan: bool = True,
        directory: str = "",
    ) -> "Key":
        """Makes the key, or raises Uncacheable if no key would be sound.

        `directory` is the working directory of the program that builds, if it is another process.

        With `with_scan=False`, the result is the key that the source has if it looks for no file.
        Looking for a file adds an ingredient even if the file is absent. So an entry under this
        key proves that the source looks for none, and most hits need no scan. The proof holds only
        if the entry records the current SCAN_VERSION, since other versions overlooked some cases.
        """
        if len(request.code) + len(request.options) > limits.SOURCE_BYTES:
            raise Uncacheable(reasons.OVER_LIMIT, "the source is larger than 8 MiB")
        parsed = options.parse(request.options, identity.extra_options)
        program = {
            "module": request.module,
            "name": request.name,
            "step": request.step,
            "kind": request.kind,
            "source": digest(request.code),
            "code hash": request.code_hash or "",
            "constants": " ".join([f"{id_}={value.hex()}" for id_, value in request.constants]),
            "inputs": " ".join([key.first_digest for key in inputs]),
            "options": parsed.portable,
        }
        _refuse_implicit_headers(identity, parsed, directory)
        first = _digest(program, identity)
        plain = cls(first, first, program, identity, {}, ())
        if request.kind == "objects":
            of_inputs = [key.c_library.encode() for key in inputs if key.c_library]
            return plain._replace(c_library=digest(*of_inputs)[:32] if of_inputs else "")
        if not (with_scan or request.headers):
            return plain._replace(is_scanned=False)
        # Imported late: a source is scanned once, and later hits only need `recalled`.
        from progcache.key.scan import assembler, find_headers

        if request.kind != "text":
            assembler.refuse_assembler_includes(request.code)
            return plain
        found, scan_list = find_headers(
            request.code, request.headers, parsed, identity.includes, directory
        )
        name = recall.name_of(program["source"], request.options, identity)
        return plain._with(found)._replace(new_scan=(name, scan_list) if scan_list else None)

    def recalled(
        self, request: BuildRequest, scan_lists: Callable[[bytes], bytes | None], directory: str
    ) -> "Key | None":
        """Adds the headers from a stored scan list. Returns None if there is no valid list."""
        if request.kind != "text" or request.headers:
            return None
        scan_list = scan_lists(
            recall.name_of(self.program["source"], request.options, self.identity)
        )
        found = recall.recalled(scan_list, directory) if scan_list else None
        return found and self._with(found)

    def _with(self, found: recall.Found) -> "Key":
        program = self.program | found.ingredients
        first = _digest(program, self.identity)
        return Key(
            first,
            first,
            program,
            self.identity,
            found.ingredients,
            found.stamps,
            found.paths,
            None,
            found.c_library,
        )


def essence_of(keys: Iterable[Key]) -> frozenset[tuple[str, str]]:
    """A value that is equal for the keys of one program, wherever its entries and headers lie."""
    return frozenset((key.first_digest, key.c_library) for key in keys)


def _digest(program: dict[str, str], identity: Identity) -> str:
    return digest_named(program | {"identity": identity.digest})


def _refuse_implicit_headers(
    identity: Identity, parsed: options.ParsedOptions, directory: str
) -> None:
    includes = identity.includes
    if not includes.implicit:
        return
    folders = [os.fsdecode(folder) for folder in parsed.directories]
    header_maps = [each for each in folders if os.path.isfile(os.path.join(directory, each))]
    for name in includes.implicit:
        paths = [os.path.join(folder, name) for folder in ("", *folders, *includes.directories)]
        found = [path for path in paths if os.access(os.path.join(directory, path), os.F_OK)]
        if others := [path for path in found + header_maps if path not in includes.own_headers]:
            cause = f"the driver may read {others[0]} in place of its own {name}"
            raise Uncacheable(reasons.OPAQUE_SETTING, cause)


def with_todays_paths(log: bytes, key: Key) -> bytes:
    """Replaces each header path in a stored log with the key's path whose end matches it best."""
    by_name: dict[bytes, list[bytes]] = {}
    for path in key.paths:
        by_name.setdefault(_backwards(path)[0], []).append(path)

    @cache
    def today(old: bytes) -> bytes:
        parts = _backwards(old)
        paths = by_name.get(parts[0], [])
        if not paths or parts in map(_backwards, paths):
            return old
        return max(paths, key=lambda path: [*map(eq, parts, _backwards(path)), False].index(False))

    return re.sub(_PLACE, lambda place: place[1] + today(place[2]), log)


def _backwards(path: bytes) -> list[bytes]:
    return [part for part in reversed(re.split(rb"[/\\]+", path)) if part != b"."] or [b"."]

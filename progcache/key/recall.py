"""A hit does not scan: it reads again the files that the last scan of its text looked for.

A scan depends on nothing but the text, the options and what it finds at each path. So where all
of those are as they were, it would end with the same ingredients.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

from progcache.key.files import Disk
from progcache.key.identity import Identity
from progcache.model.digest import digest
from progcache.model.errors import Uncacheable

# A digest of the scan's source, which a test keeps up to date: another scan may look elsewhere.
SCAN_VERSION = "cb606769ea47"

Candidate = tuple[int, bytes, str] | None  # a file's number, its home and its digest


class Found(NamedTuple):
    ingredients: dict[str, str]
    stamps: tuple[tuple[int, int], ...]
    paths: tuple[bytes, ...]
    c_library: str


def name_of(source_digest: str, options: bytes, identity: Identity) -> bytes:
    of_driver = map(os.fsencode, (*identity.includes.directories, *identity.includes.own_headers))
    parts = (SCAN_VERSION.encode(), source_digest.encode(), options, identity.extra_options)
    return bytes.fromhex(digest(*parts, *of_driver))


def listed(candidates: dict[bytes, Candidate], found: Found) -> bytes:
    """Fields joined by a NUL, and groups of them by two: no field is empty or holds one."""
    words = (os.fsencode(word) for pair in found.ingredients.items() for word in pair)
    digests = [_fingerprint(candidates.values()), *found.c_library.encode().split()]
    groups = (digests, candidates, words, found.paths)
    return b"\0\0".join(b"\0".join([b".", *group]) for group in groups)


def recalled(scan_list: bytes, directory: str) -> Found | None:
    """None unless every file is as it was, and every absent one still absent."""
    groups = (group.split(b"\0")[1:] for group in scan_list.split(b"\0\0"))
    (fingerprint, *c_library), looked_for, words, paths = groups
    disk, candidates = Disk(directory, skip_folders=True), []
    numbers: dict[object, int] = {}
    stamps = {}
    for path in looked_for:
        try:
            file = disk.open(path)
        except Uncacheable:  # for the scan to say, with the line
            return None
        if file:
            stamps[number := numbers.setdefault(file.identity, len(numbers))] = file.stamp
        candidates.append((number, file.home, file.digest) if file else None)
    if _fingerprint(candidates) != fingerprint:
        return None
    texts = list(map(os.fsdecode, words))
    ingredients = dict(zip(texts[::2], texts[1::2], strict=True))
    return Found(ingredients, tuple(stamps.values()), tuple(paths), b"".join(c_library).decode())


def _fingerprint(candidates: Iterable[Candidate]) -> bytes:
    parts = [b"%d %s %s" % (c[0], c[2].encode(), c[1]) if c else b"" for c in candidates]
    return digest(*parts).encode()

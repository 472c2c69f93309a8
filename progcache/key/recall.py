"""Reads headers from disk, and recalls an earlier header scan so that a hit need not repeat it.

A scan list records every path that a scan tried, and the result. `listed` writes such a list,
and `recalled` checks it against the disk.
"""

import stat
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from progcache import limits
from progcache.key.identity import Identity
from progcache.system.files import content_of
from progcache.unpatched import open, os
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.text import readable
from progcache.values.verdict import Uncacheable


class File:
    def __init__(self, content: bytes, status: os.stat_result, home: bytes) -> None:
        self.home = home  # the file's folder; all paths to one folder give the same value
        self.content = content
        self.digest = digest(content)
        self.stamp = (status.st_mtime_ns, status.st_ctime_ns)
        # Tells a link to a file from a copy of it, as `#pragma once` does. The inode number alone
        # is not enough: some network drives give every file the same number.
        self.identity = (status.st_dev, status.st_ino, self.stamp, self.digest)


class Disk:
    """Reads headers as the program that builds would see them from its working directory."""

    def __init__(self, directory: str, skip_folders: bool) -> None:
        self._directory = os.fsencode(directory)
        self._skip_folders = skip_folders
        self._folders: dict[bytes, os.stat_result | None] = {}
        self._homes: dict[bytes, bytes] = {}
        self._first_spellings: dict[tuple[int, int], bytes] = {}
        self._read: dict[tuple[bytes, bytes], File] = {}
        self._bytes = 0

    def real(self, path: bytes) -> bytes:
        try:
            return os.path.realpath(os.path.join(self._directory, path))
        except OSError:  # the working directory is gone
            raise _unreadable(path) from None

    def _folder(self, folder: bytes) -> os.stat_result | None:
        """Returns the folder's status, or None if no file can be found in the folder."""
        if folder not in self._folders:
            whole = os.path.join(self._directory, folder) or b"."
            if _leads_into_a_process(whole if os.path.isabs(whole) else self._absolute(whole)):
                raise _of_a_process(folder)
            try:
                status = os.stat(whole)
            except OSError as error:
                status, not_a_folder = None, isinstance(error, NotADirectoryError)
            except UnicodeError:  # on Windows, where a driver may read the name in some code page
                raise _unreadable(folder) from None
            if status is None:
                if (above := os.path.dirname(folder)) != folder and not_a_folder:
                    self._folder(above)  # raises if the parent is a header map
            elif stat.S_ISREG(status.st_mode) and _is_header_map(whole):
                cause = f"{readable(folder)} is a header map, which may lead to any file"
                raise Uncacheable(reasons.COMPUTED_INCLUDE, cause)
            self._folders[folder] = status
        return self._folders[folder]

    def _absolute(self, path: bytes) -> bytes:
        try:
            return os.path.join(os.getcwdb(), path)
        except OSError:  # the working directory is gone
            return b"/"

    def _home(self, folder: bytes, status: os.stat_result) -> bytes:
        """Gives all paths of one folder one spelling. Equal inode numbers are only a hint."""
        if folder not in self._homes:
            first = self._first_spellings.setdefault((status.st_dev, status.st_ino), folder)
            same = first == folder or self.real(first) == self.real(folder)
            self._homes[folder] = first if same else self.real(folder)
        return self._homes[folder]

    def open(self, path: bytes) -> File | None:
        """Returns None if a compiler would find no header here and go on searching."""
        folder, name = os.path.split(path)
        if (of_folder := self._folder(folder)) is None:
            return None
        whole = os.path.join(self._directory, path)
        try:
            status = os.stat(whole, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                if _leads_into_a_process.__wrapped__(self._absolute(whole)):
                    raise _of_a_process(path)
                status = os.stat(whole)
        except PermissionError:
            if os.path.lexists(whole):
                raise _unreadable(path) from None
            return None
        except OSError:
            return None
        except UnicodeError:
            raise _unreadable(path) from None
        if stat.S_ISDIR(status.st_mode) and self._skip_folders:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise _unreadable(path)
        place = (self._home(folder, of_folder), name)
        if place not in self._read:
            self._read[place] = File(_content(whole, path, status.st_size), status, place[0])
            self.count(self._read[place].content)
        return self._read[place]

    def count(self, content: bytes) -> None:
        self._bytes += len(content)
        if self._bytes > limits.ALL_HEADERS_BYTES:
            raise Uncacheable(reasons.OVER_LIMIT, "the headers are larger than 32 MiB in all")


@lru_cache(maxsize=256)
def _leads_into_a_process(path: bytes) -> bool:
    """Whether an absolute path passes through /proc or /dev/fd, also by a link.

    Such a path means something else to the layer's helper, to the worker and in the next run.
    """
    here, ahead, links = b"/", path.split(b"/")[::-1], 0
    while ahead and os.name != "nt" and links < limits.LINKS_IN_A_PATH:
        if (part := ahead.pop()) in (b"", b"."):
            continue
        here = os.path.dirname(here) if part == b".." else here.rstrip(b"/") + b"/" + part
        if here in (b"/proc", b"/dev/fd"):
            return True
        if os.path.islink(here):
            target, links = os.readlink(here), links + 1
            here = b"/" if target.startswith(b"/") else os.path.dirname(here)
            ahead += target.split(b"/")[::-1]
    return False


def _is_header_map(path: bytes) -> bool:
    """A header map is a file that Clang accepts in place of an include directory."""
    return content_of(os.fsdecode(path), 4) in (b"pamh", b"hmap")


def _of_a_process(path: bytes) -> Uncacheable:
    cause = (
        f"a header is looked for in {readable(path)}, which is in /proc or /dev/fd or leads there, "
        "and so means something else in another process"
    )
    return Uncacheable(reasons.UNREADABLE_HEADER, cause)


def _content(whole: bytes, path: bytes, size: int) -> bytes:
    if size > limits.SOURCE_BYTES:
        raise Uncacheable(reasons.OVER_LIMIT, f"header {readable(path)} is larger than 8 MiB")
    try:
        with open(whole, "rb", buffering=0) as file:
            content = file.read(size + 1)
    except OSError:
        raise _unreadable(path) from None
    if len(content) != size:  # the file is changing, or is generated on each read as in /proc
        raise _unreadable(path)
    return content


def _unreadable(path: bytes) -> Uncacheable:
    return Uncacheable(
        reasons.UNREADABLE_HEADER, f"header {readable(path)} is not a readable, regular file"
    )


# Choose a new version whenever the scan tries other files, or refuses other sources, than before.
# Every user then pays for one more scan. tests/key/test_scan_version.py notices such a change.
SCAN_VERSION = "204a00c1529e"

Candidate = tuple[int, bytes, str] | None  # the order in which it was found, home, digest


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
    """Encodes a scan list. NULs part the fields and groups, as no field is empty or has a NUL."""
    words = (os.fsencode(word) for pair in found.ingredients.items() for word in pair)
    digests = [_fingerprint(candidates.values()), *found.c_library.encode().split()]
    groups = (digests, candidates, words, found.paths)
    return b"\0\0".join(b"\0".join([b".", *group]) for group in groups)


def recalled(scan_list: bytes, directory: str) -> Found | None:
    """Returns the scan's result, or None if any file it tried has changed, appeared or gone."""
    groups = (group.split(b"\0")[1:] for group in scan_list.split(b"\0\0"))
    (fingerprint, *c_library), looked_for, words, paths = groups
    disk, candidates = Disk(directory, skip_folders=True), []
    numbers: dict[object, int] = {}
    stamps = {}
    for path in looked_for:
        try:
            file = disk.open(path)
        except Uncacheable:  # a new scan will report the cause, with its line number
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

"""What saves a hit from reading files again: the lists of files that header scans looked for, and
the digests of drivers. It is one file, which takes no lock to add to.

A list is its name, its size, its bytes and a checksum. The last of a name counts, and a full file
is begun again: a lost list costs one scan.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from xxhash import xxh3_128_digest

from progcache.store import files, location


class ScanLists:
    def __init__(self, find_directory: Callable[[], str], limit: int) -> None:
        self._find_directory, self._limit = find_directory, limit
        self._all: bytes | None = None  # as this process first read them, and its own

    @cached_property
    def _path(self) -> str:
        return os.path.join(self._find_directory(), files.SCANS)

    def get(self, name: bytes) -> bytes | None:
        if self._all is None:
            self._all = self._read()
        data = self._all
        if (at := data.rfind(name)) < 0:
            return None
        start = at + len(name) + 4
        end = start + int.from_bytes(data[start - 4 : start], "little")
        return data[start:end] if data[end : end + 16] == xxh3_128_digest(data[at:end]) else None

    def put(self, name: bytes, scan_list: bytes) -> None:
        if self.get(name) == scan_list or len(scan_list) > self._limit // 2:
            return
        record = name + len(scan_list).to_bytes(4, "little") + scan_list
        record += xxh3_128_digest(record)
        self._all = (self._all or b"")[-self._limit :] + record
        if files.append(self._path, record, self._limit) > self._limit:
            with suppress(OSError):
                os.unlink(self._path)
                files.append(self._path, record, self._limit)

    def _read(self) -> bytes:
        with suppress(OSError):
            if os.path.isfile(self._path) and location.is_trusted(
                os.path.dirname(self._path), self._path
            ):
                with open(self._path, "rb", buffering=0) as file:
                    return file.read(self._limit)
        return b""

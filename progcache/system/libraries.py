"""Shared libraries on Linux: reading their ELF headers, and finding them as the linker does.

`run` and every hit wait for this code, so it uses no ELF package and reads little of each library.
"""

from __future__ import annotations

import sys

from progcache.errors import raise_if_shortage
from progcache.system.files import content_of
from progcache.unpatched import open, os

_LINKER_CACHE = "/etc/ld.so.cache"
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE = 1, 2, 3, 4
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29
_BUILD_ID = (3).to_bytes(4, sys.byteorder) + b"GNU\0"  # a note's type and owner


class Elf:
    """What a 64-bit ELF program or library declares. For any other file, every field is empty."""

    def __init__(self, path: str) -> None:
        self.build_id = b""
        self.linker = ""
        self.needed: list[str] = []
        self.search_path: list[str] = []
        try:
            with open(path, "rb", buffering=0) as file:
                if file.read(5) == b"\x7fELF\2":
                    self._read(file.fileno(), os.path.dirname(path))
        except (OSError, OverflowError, TypeError) as error:  # the file is unreadable or cut short
            raise_if_shortage(error)

    def _read(self, file: int, origin: str) -> None:
        header = os.pread(file, 64, 0)
        table = memoryview(os.pread(file, 56 * _number(header, 56, 2), _number(header, 32, 8)))
        kinds, words = table.cast("I")[::14], table.cast("Q")
        loaded, dynamic = [], b""
        for kind, offset, address, size in zip(
            kinds, words[1::7], words[2::7], words[4::7], strict=False
        ):
            if kind == _PT_LOAD:
                loaded.append((address, offset))
            elif kind == _PT_DYNAMIC:
                dynamic = os.pread(file, size & 0xFFF0, offset)
            elif kind == _PT_INTERP:
                self.linker = _text_at(file, offset)
            elif kind == _PT_NOTE:
                before, found, after = os.pread(file, size & 0xFFFF, offset).partition(_BUILD_ID)
                if found:
                    self.build_id = after[: _number(before[-4:], 0, 4)]
        words = memoryview(dynamic).cast("Q")
        tags = list(zip(words[::2], words[1::2], strict=False))
        texts = dict(tags).get(_DT_STRTAB, 0)
        address, offset = max((each for each in loaded if each[0] <= texts), default=(0, 0))
        for tag, value in tags:
            if tag == _DT_NEEDED:
                self.needed.append(_text_at(file, texts - address + offset + value))
            elif tag in (_DT_RPATH, _DT_RUNPATH):
                listed = _text_at(file, texts - address + offset + value)
                self.search_path += (
                    listed.replace("${ORIGIN}", origin).replace("$ORIGIN", origin).split(":")
                )


def found(name: str, folders: list[str]) -> list[str]:
    """The paths of this library for our processor, first in `folders` and then in the system's."""
    paths = [os.path.join(folder, name) for folder in folders]
    paths += [*_in_linker_cache(name), f"/usr/lib64/{name}", f"/usr/lib/{name}"]
    ours = _architecture("/proc/self/exe")
    return [path for path in paths if _architecture(path) == ours]


def _text_at(file: int, offset: int) -> str:
    return os.fsdecode(os.pread(file, 4096, offset).partition(b"\0")[0])


def _number(data: bytes, offset: int, size: int) -> int:
    return int.from_bytes(data[offset : offset + size], sys.byteorder)


def _architecture(path: str) -> bytes:
    header = content_of(path, 20)
    return header[:6] + header[18:]


def _in_linker_cache(name: str) -> list[str]:
    """ld.so.cache has a 48-byte header, then six words for each library.

    The second word is the offset of the library's name, and the third is the offset of its path.
    """
    data, wanted = content_of(_LINKER_CACHE), name.encode() + b"\0"
    if wanted not in data:
        return []
    data = data[max(data.find(b"glibc-ld.so.cache1.1"), 0) :]
    table = data[48 : 48 + 24 * _number(data, 20, 4)]
    words = memoryview(table[: len(table) // 24 * 24]).cast("I")
    return [
        os.fsdecode(data[path : data.find(b"\0", path)])
        for key, path in zip(words[1::6], words[2::6], strict=True)
        if data.startswith(wanted, key)
    ]

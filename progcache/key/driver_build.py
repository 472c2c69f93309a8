"""Identifies the exact build of a driver and its compiler, which version strings cannot do.

The digest covers each library's build id, and the content of every file that has no build id.
It covers no path, so the same packages installed in another place count as the same build.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Protocol

from xxhash import xxh3_128

from progcache import limits
from progcache.drivers import Driver
from progcache.errors import raise_if_shortage
from progcache.system import libraries
from progcache.unpatched import open, os
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.verdict import Uncacheable

# Drivers link to these libraries but do not compile with them. All others go into the digest.
SYSTEM_LIBRARIES = {
    "the runtimes of C and C++": "ld libc libm libdl librt libpthread libgcc_s libstdc++ libatomic",
    "compression and file formats": "libz libzstd liblzma libelf libxml2 libexpat libturbojpeg",
    "terminals and interpreters": "libedit libtinfo libreadline libffi libz3",
    "threads and the machine's layout": "libhwloc libnuma libtbb libsensors libltdl",
    "the way to the kernel's driver": "libdrm libdrm_amdgpu libdrm_nouveau libigdgmm libhsa",
    "functions that a running kernel calls": "libimf libsvml libirng libintlc",
    "the loader": "libOpenCL",
}
_SYSTEM = frozenset(" ".join(SYSTEM_LIBRARIES.values()).split())


class Memory(Protocol):
    """Keeps results from one process to the next. The store's file of scan lists is one."""

    def get(self, name: bytes) -> bytes | None: ...

    def put(self, name: bytes, result: bytes, /) -> None: ...


class Loaded:
    """A driver's library, and the other libraries that are loaded in a program's process."""

    def __init__(self, library: str, memory_map: bytes = b"") -> None:
        self.library = library  # the path of the driver's library; empty if unknown
        self.memory_map = memory_map  # the process's /proc/self/maps

    @classmethod
    def at(cls, address: int, memory_map: bytes) -> Loaded:
        """Finds the library that is mapped at this address."""
        low, high = 0, len(memory_map)  # a binary search: the map's lines are sorted by address
        while high - low > 1:
            middle = (low + high) // 2
            start = memory_map.rfind(b"\n", 0, middle) + 1
            if int(memory_map[start : memory_map.find(b"-", start)], 16) <= address:
                low = middle
            else:
                high = middle
        return cls(_path_at(memory_map, low) if address else "", memory_map)

    def library_named(self, name: str) -> str | None:
        """The path of a loaded library. The file's name may have more version numbers appended."""
        for end in (b"\n", b".", b" ("):
            if (at := self.memory_map.find(b"/" + os.fsencode(name) + end)) >= 0:
                return _path_at(self.memory_map, at)
        return None


class DriverBuild:
    def __init__(self, driver: Driver, loaded: Loaded, library_path: str) -> None:
        self.libraries = _libraries(driver, loaded, library_path) if loaded.library else {}
        self.own_files = _own_files(driver, list(self.libraries))
        self._is_found = bool(self.own_files if driver.own_files else self.libraries)
        self._build_ids = sorted(filter(None, self.libraries.values()))
        self._by_content = [path for path, id_ in self.libraries.items() if not id_]
        self._by_content += self.own_files
        # The driver may yet load these, and would then get whatever has replaced them.
        self._unloaded = [
            path
            for path in self.libraries
            if path != loaded.library and loaded.library_named(os.path.basename(path)) != path
        ]
        self._status_of_unloaded = b""
        with suppress(OSError):  # `digest` reports this
            self._status_of_unloaded = _status_of(self._unloaded)
        self.known_digest = self._digest = ""  # the first and the latest result of `digest`
        self._status: bytes | None = None
        self._texts = [path for path in self.own_files if path.endswith((".h", ".cfg"))]
        self._status_of_texts: bytes | None = None

    def digest_for_hit(self, remembered: Memory) -> str:
        """A quicker `digest`, which checks only the driver's headers and settings for changes.

        A loaded library cannot change. An upgrade replaces these text files too, and they are the
        only ones that a user would edit.
        """
        with suppress(OSError):
            if _status_of(self._texts) == self._status_of_texts:
                return self.known_digest
        return self.digest(remembered)

    def digest(self, remembered: Memory) -> str:
        """Hashes the driver's files. Raises Uncacheable if they are not those that were loaded.

        Reading Intel's 350 MB is slow, so the result is remembered by the files' sizes and times.
        """
        if not self._is_found:
            raise Uncacheable(reasons.UNKNOWN_DRIVER, "the driver's own files cannot be found")
        self._status_of_texts = None
        try:
            of_texts = _status_of(self._texts)
            is_replaced = _status_of(self._unloaded) != self._status_of_unloaded
            if (status := _status_of(self._by_content)) != self._status:
                contents = self._contents(status, remembered) if status else b""
                self._digest, self._status = digest(contents, *self._build_ids)[:32], status
                self.known_digest = self.known_digest or self._digest
        except OSError as error:
            raise_if_shortage(error)
            cause = f"the driver's file {error.filename} cannot be read, or has been replaced"
            raise Uncacheable(reasons.UNKNOWN_DRIVER, cause) from None
        if is_replaced or self._digest != self.known_digest:
            raise Uncacheable(
                reasons.UNKNOWN_DRIVER, "the driver's files changed while it was loaded"
            )
        self._status_of_texts = of_texts
        return self._digest

    def _contents(self, status: bytes, remembered: Memory) -> bytes:
        name = bytes.fromhex(digest(status))
        if (contents := remembered.get(name)) is None:
            each = sorted({*map(_content_digest, self._by_content)})
            remembered.put(name, contents := xxh3_128(b"".join(each)).digest())
        return contents


@cache
def build_of(driver: Driver, loaded: Loaded, library_path: str) -> DriverBuild:
    """Reads a loaded driver's files only once, since they may be another build's later."""
    return DriverBuild(driver, loaded, library_path)


def _status_of(paths: list[str]) -> bytes:
    found = map(os.stat, paths)
    return b" ".join(
        [b"%d %d %d %d" % (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]
    )


def _path_at(memory_map: bytes, offset: int) -> str:
    """The path in the line at this offset. If the file was replaced, it ends in " (deleted)"."""
    line = memory_map[memory_map.rfind(b"\n", 0, offset) + 1 : memory_map.find(b"\n", offset)]
    _, slash, path = line.partition(b"/")
    return os.fsdecode(slash + path)


def _libraries(driver: Driver, loaded: Loaded, library_path: str) -> dict[str, bytes]:
    """The build ids, by path, of the driver's library and of the libraries that it needs."""
    found: dict[str, bytes] = {}
    queue, names = [loaded.library], set[str]()
    for path in queue:
        elf = libraries.Elf(path)
        found[path] = elf.build_id
        folders = [*filter(None, library_path.split(":")), *elf.search_path]
        if not elf.needed:  # then it is no ELF library, and we cannot search as its linker does
            continue
        for name in (*elf.needed, *driver.late_libraries):
            if name not in names and name.partition(".")[0].partition("-")[0] not in _SYSTEM:
                names.add(name)
                if other := loaded.library_named(name):
                    queue.append(other)
                else:
                    queue += map(os.path.realpath, libraries.found(name, folders)[:1])
    return found


def _own_files(driver: Driver, library_paths: list[str]) -> list[str]:
    llvm = next(
        (path.rpartition("/libLLVM")[2] for path in library_paths if "/libLLVM" in path), ""
    )
    major = llvm.lstrip("-.so").partition(".")[0]  # from libLLVM-15.so.1 or libLLVM.so.19.1
    listings: dict[str, list[str]] = {}
    return sorted(
        {
            path
            for folder in {os.path.dirname(path) for path in library_paths}
            for pattern in driver.own_files
            for path in _matching(
                os.path.normpath(f"{folder}/{pattern.format(llvm=major)}"), listings
            )
        }
    )


def _matching(pattern: str, listings: dict[str, list[str]]) -> Iterator[str]:
    """Like `glob`, with one * in a name at most. `glob` compiles patterns, which slows a start."""
    before, star, after = pattern.partition("*")
    folder, beginning = os.path.split(before)
    ending, separator, deeper = after.partition(os.sep)
    if folder not in listings:
        listings[folder] = []
        try:
            listings[folder] = os.listdir(folder)
        except OSError as error:
            raise_if_shortage(error)
    for name in listings[folder]:
        if name.startswith(beginning) and name.endswith(ending) and (star or name == beginning):
            path = os.path.join(folder, name)
            yield from _matching(path + separator + deeper, listings) if deeper else [path]


def _content_digest(path: str) -> bytes:
    """Reads in blocks that fit the processor's cache, which is several times quicker."""
    state, block = xxh3_128(), bytearray(limits.MIB // 4)
    prefix, rest = _conda_prefix(path), b""
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(block):
            if not prefix:
                state.update(memoryview(block)[:size])
                continue
            data = rest + memoryview(block)[:size]
            end = data.rstrip(b"\0").rfind(b"\0") + 1  # so that no string leaves its padding
            state.update(_without_prefix(data[:end], prefix))
            rest = data[end:]
    state.update(rest and _without_prefix(rest, prefix))
    return state.digest()


def _conda_prefix(path: str) -> bytes:
    prefix, separator, _ = path.rpartition("/lib/")
    return os.fsencode(prefix) if separator and os.path.isdir(f"{prefix}/conda-meta") else b""


def _without_prefix(content: bytes, prefix: bytes) -> bytes:
    """conda writes an environment's path into its libraries, and pads those strings with NULs."""
    first, *rest = content.split(prefix)
    parts = [first]
    for part in rest:
        text, _, after = part.partition(b"\0")
        parts += [text, after.lstrip(b"\0")]
    return b"\0".join(parts)

"""The two logs beside the store, to which a hit appends without taking a lock.

The journal has a line for each build, so a build is counted even if its process is killed. The next
process that writes to the store adds ("folds") the new lines to it; see `history.fold_journal`.

The file of scan lists spares a hit from scanning for headers and hashing the driver again. It holds
the paths that each header scan looked for, and the digests of the drivers' files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

from xxhash import xxh3_128_digest

from progcache import limits
from progcache.store import location
from progcache.store.read import Reader
from progcache.system.files import own_temporary_folder, wait_to_append
from progcache.unpatched import open, os, time
from progcache.values.text import printable

JOURNAL = "progcache-uses.log"
OLD_JOURNAL = JOURNAL + ".old"
SCANS = "progcache-scans.log"
MODULE = "module:"  # in a line of the journal, begins the word that names the module

# A name does not prove that we wrote a file. So our logs begin with this stamp, and a damaged
# database that we set aside (`files.DAMAGED`) ends with it.
STAMP = b"\nprogcache wrote this ;"

_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT
for _name in ("O_NOFOLLOW", "O_BINARY", "O_NONBLOCK"):
    _APPEND |= getattr(os, _name, 0)


def journal_line(
    status: str,
    reason: str = "",
    keys: Iterable[str] = (),
    spent: float = 0.0,
    avoided: float = 0.0,
    module: str = "",
) -> bytes:
    """A build's line in the journal. For a hit, `reason` is the place where it was found."""
    words = " ".join([*keys, MODULE + printable(module).encode().hex()] if module else keys)
    return f"\n{status} {reason} {time.time():.6f} {spent:.6f} {avoided:.6f} {words} ;".encode()


def count_build(reader: Reader, line: bytes) -> bool:
    """Returns whether the journal is full. Past 1.5 times that size, it takes no more lines."""
    if reader.settings.readonly or reader.is_sudo_users:
        return False
    limit = limits.Budget(reader.settings.max_size).journal
    return append(reader.directory + os.sep + JOURNAL, line, 1.5 * limit) > limit


class ScanLists:
    """The file of scan lists. A record is a name, a size, the list and a checksum.

    The last record with a given name is the valid one. A full file is deleted and started again,
    because a lost list only costs one scan.
    """

    def __init__(
        self, find_directory: Callable[[], str], limit: int, may_create: bool = True
    ) -> None:
        """Without `may_create`, a folder that has been deleted is not made again."""
        self._find_directory, self._limit, self._may_create = find_directory, limit, may_create
        self._all: bytes | None = None  # the file as first read, plus what this process has added

    @cached_property
    def _path(self) -> str:
        return os.path.join(self._find_directory(), SCANS)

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
        if append(self._path, record, self._limit, self._may_create) > self._limit:
            with suppress(OSError):
                os.unlink(self._path)
                append(self._path, record, self._limit, self._may_create)

    def _read(self) -> bytes:
        with suppress(OSError):
            if os.path.isfile(self._path) and location.is_trusted(
                os.path.dirname(self._path), self._path
            ):
                with open(self._path, "rb", buffering=0) as file:
                    return file.read(self._limit)
        return b""


def scan_lists_of(reader: Reader, may_create: bool = True) -> ScanLists:
    def find_directory() -> str:
        """A read-only store uses the temporary folder, or every start would hash the driver."""
        if not reader.readonly:
            return reader.directory
        with suppress(OSError):
            return own_temporary_folder()
        return os.devnull

    return ScanLists(find_directory, limits.Budget(reader.settings.max_size).scans, may_create)


def append(path: str, data: bytes, limit: float, may_create: bool = True) -> int:
    """Appends without a lock, unless the file would grow past the limit.

    Returns the size with the data added, or 0 if the file cannot be written or is not our log.
    """
    try:
        try:
            file = os.open(path, _APPEND, 0o600)
        except FileNotFoundError:
            if not may_create:
                return 0
            location.make_private(os.path.dirname(path))
            file = os.open(path, _APPEND, 0o600)
        try:
            wait_to_append(file)
            os.lseek(file, 0, os.SEEK_SET)
            if not (start := os.read(file, len(STAMP))):
                data = STAMP + data
            elif not begins_a_log(start):
                return 0
            size = os.lseek(file, 0, os.SEEK_END) + len(data)
            if size <= limit:
                os.write(file, data)
            return size
        finally:
            os.close(file)
    except OSError:  # losing a count or a scan list is not worth a warning
        return 0


def begins_a_log(start: bytes) -> bool:
    return start in (STAMP, b"", bytes(len(STAMP)))  # a power cut can leave zeros

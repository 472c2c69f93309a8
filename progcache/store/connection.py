"""A connection to the local store that survives what the user's program does in the same process.

A child that inherits a connection loses committed rows, so every connection closes before a fork.

SQLite's locks belong to the process. They all end when the program closes any descriptor of the
file, as it does when it copies the store. Another process would then think that it is alone, and
delete the write-ahead log that we still write to. So on Linux we take the same locks again as open
file description (OFD) locks, which last until we close our own descriptor.

The program may also close SQLite's descriptors. All of a process's connections to one file share
some of those, so all are then given up together. See `system/descriptors.py`.
"""

from __future__ import annotations

import errno
import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from progcache import limits
from progcache.system import descriptors
from progcache.system.descriptors import Descriptor
from progcache.system.forks import ForkAware
from progcache.unpatched import RLock, copy_of, os

if sys.platform == "linux":
    fcntl = copy_of("fcntl")

# The bytes that SQLite locks while a connection is open: the file's suffix, the start, the length.
_IN_USE = (("", 0x40000002, 510), ("-shm", 128, 1))
SUFFIXES = ("", "-wal", "-shm")


def connect(path: str, mode: str, wait: float = 0.0) -> sqlite3.Connection:
    # On Python 3.14, `Path.as_uri` imports `http`, which may be a file of the user's. So avoid it.
    place = path.replace("%", "%25").replace("?", "%3F").replace("#", "%23").replace(os.sep, "/")
    try:
        connection = sqlite3.Connection(  # not `sqlite3.connect`, which tests often mock
            f"file://{'' if place[0] == '/' else '/'}{place}?{mode}",  # C:/x needs a leading slash
            uri=True,
            timeout=wait,
            isolation_level=None,
            check_same_thread=False,
        )
    except sqlite3.OperationalError:
        if (length := len(os.fsencode(os.path.realpath(path)))) > limits.SQLITE_PATH_BYTES:
            cause = f"the path has {length} bytes, and SQLite takes {limits.SQLITE_PATH_BYTES}"
            raise OSError(errno.ENAMETOOLONG, cause) from None
        raise
    connection.text_factory = lambda text: text.decode("utf-8", "replace")
    return connection


class _Users:
    """This process's connections to one file, and their descriptors."""

    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.of_sqlite: list[Descriptor] = []
        self.locks: list[Descriptor] = []  # the last connection to close closes these too
        self.is_stuck = False  # a connection has lost its descriptors, and could not be closed

    @property
    def are_intact(self) -> bool:
        return not self.is_stuck and all(each.is_ours for each in self.of_sqlite + self.locks)


_users: dict[int, _Users] = {}  # by inode
_counting = RLock()  # always taken under a connection's lock, so never held in a fork


class Connection(ForkAware):
    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = RLock()
        self.sqlite: sqlite3.Connection | None = None
        self.may_write = False
        self._inode = 0
        super().__init__()

    @property
    def is_usable(self) -> bool:
        """Whether it is open, and the program has closed none of its descriptors."""
        with _counting:
            return self.sqlite is not None and _users[self._inode].are_intact

    @contextmanager
    def opening(self, mode: str, wait: float, inode: int) -> Iterator[sqlite3.Connection]:
        """Opens the connection. Make the first read in the block, since that opens more files."""
        with _counting:
            users = _users.get(inode)
            lost = users.connections.copy() if users and not users.are_intact else ()
        for each in lost:
            each.close_if_idle()
        with _counting:
            users = _users.get(inode) or _Users()
            if not users.are_intact:
                raise OSError("the program has closed descriptors that SQLite still holds")
            with self._noting_descriptors(users):
                self.sqlite = connect(self.path, mode, wait)
                self.may_write, self._inode = mode == "mode=rw", inode
                _users.setdefault(inode, users).connections.add(self)
                yield self.sqlite

    @contextmanager
    def _noting_descriptors(self, users: _Users) -> Iterator[None]:
        paths = [self.path + suffix for suffix in SUFFIXES]
        before = descriptors.open_on(paths)
        try:
            yield
        finally:
            users.of_sqlite += map(Descriptor, descriptors.open_on(paths) - before)

    def keep_locks(self) -> None:
        """Repeats SQLite's locks as OFD locks. Call it after the first read, when SQLite locks."""
        if sys.platform != "linux":
            return
        with _counting, suppress(OSError):
            locks = _users[self._inode].locks
            for ending, start, length in _IN_USE[len(locks) :]:
                locks.append(Descriptor(os.open(self.path + ending, os.O_RDONLY)))
                _set_lock(locks[-1], True, start, length)

    def close(self) -> None:
        with self.lock, _counting:
            if self.sqlite is None:
                return
            users = _users[self._inode]
            was_intact, is_last = users.are_intact, users.connections == {self}
            sqlite, self.sqlite = self.sqlite, None
            users.connections.discard(self)
            try:
                if is_last:  # unlock first, so that SQLite can tidy up
                    for file in users.locks:
                        with suppress(OSError):
                            _set_lock(file, False, 0, 0)
            finally:
                if was_intact:
                    sqlite.close()
                    users.of_sqlite = [each for each in users.of_sqlite if each.is_ours]
                elif not descriptors.close_apart(sqlite.close):
                    users.is_stuck = True
                if is_last and not users.is_stuck:
                    del _users[self._inode]
                    for file in users.locks if was_intact else users.of_sqlite + users.locks:
                        file.close()

    def close_if_idle(self) -> None:
        """Gives up if another thread is in the middle of a statement, which can happen at exit."""
        if self.lock.acquire(timeout=5 * limits.BRIEF_WAIT_SECONDS):
            try:
                with suppress(sqlite3.Error):
                    self.close()
            finally:
                self.lock.release()

    def close_all(self) -> None:
        """Closes every idle connection that this process has to the file."""
        for each in self.to_the_same_file():
            each.close_if_idle()

    def to_the_same_file(self) -> list[Connection]:
        """This process's open connections to the same path, including this one if it is open."""
        with _counting:
            everyone = [
                each for users in list(_users.values()) for each in users.connections.copy()
            ]
        return [each for each in everyone if each.path == self.path]

    def before_fork(self) -> None:
        self.lock.acquire()
        with suppress(sqlite3.Error):
            self.close()

    def after_fork(self, in_child: bool) -> None:
        self.lock.release()


def _set_lock(file: Descriptor, held: bool, start: int, length: int) -> None:
    if sys.platform == "linux" and file.is_ours:
        kind = fcntl.F_RDLCK if held else fcntl.F_UNLCK
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        # Old Pythons lack the name.
        fcntl.fcntl(file.number, getattr(fcntl, "F_OFD_SETLK", 37), request)

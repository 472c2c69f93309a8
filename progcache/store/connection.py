"""A connection to the local store that survives what the user's program does in the same process.

A child that inherits a connection loses committed rows, so every connection closes before a fork.

SQLite's locks belong to the process. They all end when the program closes any descriptor of the
file, as it does when it copies the store. Another process would then think that it is alone, and
delete the write-ahead log that we still write to. So on Linux we take the same locks again as open
file description (OFD) locks, which last until we close our own descriptor.
"""

from __future__ import annotations

import errno
import os
import sqlite3
import struct
import sys
import threading
from contextlib import suppress

from progcache import limits
from progcache.system.forks import ForkAware

if sys.platform == "linux":
    import fcntl

# The bytes that SQLite locks while a connection is open: the file's suffix, the start, the length.
_IN_USE = (("", 0x40000002, 510), ("-shm", 128, 1))


def connect(path: str, mode: str, wait: float = 0.0) -> sqlite3.Connection:
    # On Python 3.14, `Path.as_uri` imports `http`, which may be a file of the user's. So avoid it.
    place = path.replace("%", "%25").replace("?", "%3F").replace("#", "%23").replace(os.sep, "/")
    try:
        connection = sqlite3.connect(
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
    """This process's connections to one file. The last one to close also closes `locks`."""

    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.locks: list[int] = []


_users: dict[int, _Users] = {}  # by inode
_counting = threading.RLock()  # always taken under a connection's lock, so never held in a fork


class Connection(ForkAware):
    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.sqlite: sqlite3.Connection | None = None
        self.may_write = False
        self._inode = 0
        super().__init__()

    def open(self, mode: str, wait: float, inode: int) -> sqlite3.Connection:
        with _counting:
            users = _users.get(inode) or _Users()
            self.sqlite = connect(self.path, mode, wait)
            self.may_write, self._inode = mode == "mode=rw", inode
            _users.setdefault(inode, users).connections.add(self)
        return self.sqlite

    def keep_locks(self) -> None:
        """Repeats SQLite's locks as OFD locks. Call it after the first read, when SQLite locks."""
        with _counting, suppress(OSError):
            locks = _users[self._inode].locks
            for ending, start, length in _IN_USE[len(locks) :] if sys.platform == "linux" else ():
                locks.append(os.open(self.path + ending, os.O_RDONLY))
                _set_lock(locks[-1], True, start, length)

    def close(self) -> None:
        with self.lock, _counting:
            if self.sqlite is None:
                return
            sqlite, self.sqlite = self.sqlite, None
            (others := _users[self._inode].connections).remove(self)
            locks = [] if others else _users.pop(self._inode).locks
            try:
                for file in locks:  # unlock first, so SQLite can tidy up if it is the last user
                    with suppress(OSError):
                        _set_lock(file, False, 0, 0)
            finally:
                sqlite.close()
                for file in locks:
                    os.close(file)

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


def _set_lock(file: int, held: bool, start: int, length: int) -> None:
    if sys.platform == "linux":
        kind = fcntl.F_RDLCK if held else fcntl.F_UNLCK
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        fcntl.fcntl(file, getattr(fcntl, "F_OFD_SETLK", 37), request)  # old Pythons lack the name

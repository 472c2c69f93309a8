"""The shared store in a folder. It takes no locks, so any network file system will do."""

from __future__ import annotations

import errno
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import partial

from progcache import limits
from progcache.remote.objects import ENTRY, MARKER, Body, Object, Objects
from progcache.remote.tier import Denied, Fetched, Passing
from progcache.system.files import Draft
from progcache.unpatched import open, os, time
from progcache.values.verdict import Fault

_NO_RIGHT = (errno.EACCES, errno.EPERM, errno.EROFS)
_PASSING = (errno.ESTALE, errno.EIO, errno.EAGAIN)  # passing errors of network file systems
_NEVER_BLOCK = getattr(os, "O_NONBLOCK", 0)  # opening a named pipe would block


class Folder(Objects):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._path = path

    def init(self) -> None:
        with self._errors():
            _make_folder(self._path)
        super().init()
        self._ensure_marker()

    def may_write(self) -> bool:
        """Does not create the folder, because its name may be mistyped."""
        self._check_folder()
        has_right = os.access(self._path, os.W_OK) or not os.path.exists(self._path)
        return has_right and not self.is_readonly

    def doubt(self) -> str | None:
        parent, name = os.path.split(self._path)
        beside = []
        with suppress(OSError):
            beside = get_close_matches(name, set(os.listdir(parent)) - {name}, n=8, cutoff=0.8)
        for other in (os.path.join(parent, each) for each in beside):
            if os.path.exists(os.path.join(other, MARKER)):
                return f"{other} is a shared store too, with a name much like {name}"
        return None if os.path.exists(self._path) else f"{self._path} does not exist yet"

    def note_use(self, key: str, found: Fetched) -> None:
        path = self._at(ENTRY.format(key))
        with suppress(OSError):  # most readers may not set the time
            is_stale = abs(time.time() - os.path.getmtime(path)) > limits.TOUCH_SECONDS
            if is_stale and not self.is_readonly:
                os.utime(path)

    def close(self) -> None:
        """A folder has no connection."""

    def has_marker(self) -> bool:
        """Checks only that the marker exists: unlike a server, a folder sends no web page."""
        return os.path.lexists(self._at(MARKER))

    @contextmanager
    def _get(self, name: str, first: int | None = None) -> Iterator[Body | None]:
        with self._errors():
            try:
                file = open(self._at(name), "rb", 0, opener=_without_blocking)
            except FileNotFoundError:
                self._check_folder()
                yield None
                return
            with file:
                pieces = iter(partial(file.read, first or limits.REMOTE_BYTES_A_SECOND), b"")
                yield Body(os.fstat(file.fileno()).st_size, pieces)

    def _put(self, name: str, data: bytes) -> None:
        with self._errors(), Draft(self._at(name)) as draft:
            self._check_folder()
            _make_folder(self._path)
            draft.write(data, sync=True)
            with suppress(OSError):  # take the mode from the folder, not from the umask
                folder = os.stat(self._path).st_mode
                os.chmod(draft.path, folder & (0o644 if folder & stat.S_ISVTX else 0o664))
            draft.put_in_place()

    def _delete(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            os.unlink(self._at(name))

    def _list(self) -> list[Object]:
        found = []
        with self._errors():
            self._check_folder()
            if not os.path.exists(self._path):
                return []
            for name in os.listdir(self._path):
                with suppress(FileNotFoundError):
                    status = os.lstat(self._at(name))
                    if stat.S_ISREG(status.st_mode):
                        found.append(Object(name, status.st_size, status.st_mtime))
        return found

    def _check_folder(self) -> None:
        """Raises if the folder is missing and an upload could not create it, as when unmounted."""
        if not os.path.exists(self._path) and not os.access(os.path.dirname(self._path), os.W_OK):
            raise self._fault("there is no such folder; mount it, or run `progcache remote init`")

    def _at(self, name: str) -> str:
        return os.path.join(self._path, name)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _NO_RIGHT:
                raise self._fault(str(error.strerror), Denied) from None
            kind = Passing if error.errno in _PASSING else Fault
            raise self._fault(str(error.strerror), kind) from None


def _make_folder(path: str) -> None:
    """A new folder inside a group-writable one is group-writable too, whatever the umask."""
    if os.path.isdir(path):
        return
    if (parent := os.path.dirname(path)) != path:
        _make_folder(parent)
    with suppress(FileExistsError):
        os.mkdir(path)
        above, made = os.stat(parent), os.stat(path)
        is_a_groups = above.st_mode & (stat.S_IWGRP | stat.S_ISVTX) == stat.S_IWGRP
        if is_a_groups and made.st_gid == above.st_gid:
            with suppress(OSError):  # some network file systems have no modes
                os.chmod(path, stat.S_IMODE(made.st_mode) | (above.st_mode & 0o2775))


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | _NEVER_BLOCK)

"""File locks between processes and threads. A lock ends when its holder dies.

A holder touches its lock's file several times a second. Other processes, even in another container,
can therefore tell when the holder is stopped or frozen, and need not wait for it.
"""

from __future__ import annotations

import re
import stat
from contextlib import suppress

from progcache import limits
from progcache.system import signals
from progcache.system.confinement import has_room
from progcache.system.descriptors import Descriptor
from progcache.system.files import WINDOWS, is_at, open_lock_file, remove_if_possible, try_lock
from progcache.system.forks import ForkAware
from progcache.system.processes import is_stopped
from progcache.system.threads import Event, start_thread
from progcache.unpatched import os, time
from progcache.values import reasons
from progcache.values.verdict import Fault

# The store's write lock is a file with this text. Every other lock's file is empty.
MARKER_TEXT = b"progcache made the store.sqlite in this folder. Writers lock this file.\n"
_FILE = r"progcache-(worker|worker-ahead|upload-[0-9a-f]{16}|(export-)?[0-9a-f]{32})\.lock"


def lock_path(directory: str, name: str) -> str:
    return os.path.join(directory, f"progcache-{name}.lock")


class FileLock(ForkAware):
    """A lock on a file. Releasing it deletes the file, unless the file has content.

    We do not use the filelock package, because importing it would slow every first run.
    """

    _held: Descriptor | None = None
    _released: Event | None = None

    def __init__(self, path: str, owner: int = 0) -> None:
        """`owner` is the id of the process on whose behalf we lock, if that is not this process."""
        self._path, self._owner = path, owner
        super().__init__()

    def acquire(self, timeout: float = 0.0, silence: float = limits.STOPPED_SECONDS) -> bool:
        """Gives up early if the holder has not touched the file for `silence` seconds."""
        deadline = time.monotonic() + timeout
        pause = limits.FIRST_POLL_SECONDS
        try:
            while not self._try():
                if time.monotonic() >= deadline:
                    return False
                if timeout > limits.LOCK_WATCH_SECONDS and self._holder_is_stopped(silence):
                    deadline = 0.0  # try once more, in case the holder has just released the lock
                signals.sleep(pause)
                pause = min(pause * 1.5, limits.LONGEST_POLL_SECONDS)
        except OSError as error:
            raise Fault(reasons.STORE_UNUSABLE, f"cannot take a lock: {error}") from None
        self._show_life()
        return True

    def has_live_holder(self) -> bool:
        """Takes the lock away from a stopped holder, so that another process can do its work."""
        with self:
            if not os.path.exists(self._path) or self.acquire():
                return False
        if self._holder_is_stopped(limits.STOPPED_SECONDS):
            self.take_away()
            return False
        return True

    def _holder_is_stopped(self, silence: float) -> bool:
        with suppress(OSError):
            touched = os.path.getmtime(self._path)
            if abs(time.time() - touched) > silence:  # the clock may have been set, so watch too
                deadline = time.monotonic() + limits.LOCK_WATCH_SECONDS
                while os.path.getmtime(self._path) == touched:
                    if time.monotonic() > deadline:
                        return True
                    time.sleep(limits.LOCK_PULSE_SECONDS / 5)
        return False

    def take_away(self) -> None:
        """Deletes the lock's file. The holder finds out through `is_in_place`."""
        with suppress(OSError):
            if _is_empty_file(os.lstat(self._path)):
                os.unlink(self._path)

    def remove_if_free(self) -> None:
        with self:
            self._try()

    @property
    def is_in_place(self) -> bool:
        """False once `take_away`, or the deletion of the store, has removed the lock's file."""
        return self._held is not None and is_at(self._path, self._held.number)

    def release(self) -> None:
        self._let_go(held=True)

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # otherwise the child would keep the lock after its parent has died
            self._released = None
            self._close()

    def _close(self) -> None:
        if (file := self._forget()) is not None:
            file.close()

    __del__ = _close

    def _let_go(self, held: bool) -> None:
        """Closes the lock's file, and removes it unless something is written in it."""
        if (file := self._forget()) is None or not file.is_ours:
            return
        try:
            is_empty = _is_empty_file(os.fstat(file.number))
            if is_empty and held and not WINDOWS and is_at(self._path, file.number):
                remove_if_possible(self._path)
        finally:
            file.close()
        if is_empty and WINDOWS:  # only the last process to close the file succeeds in this
            remove_if_possible(self._path)

    def _forget(self) -> Descriptor | None:
        if self._released:
            self._released.set()
        file, self._held, self._released = self._held, None, None
        return file

    def __enter__(self) -> FileLock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _try(self) -> bool:
        self._held = file = Descriptor(open_lock_file(self._path))
        taken = False
        try:
            taken = try_lock(file.number)
        finally:
            if not taken:
                self._let_go(held=False)
        return taken

    def _show_life(self) -> None:
        assert self._held is not None
        file, self._released = self._held.number, Event()
        with suppress(OSError, RuntimeError):  # with no thread, others just give up on us sooner
            os.lseek(file, 0, os.SEEK_SET)
            content = os.read(file, len(MARKER_TEXT))
            if content not in (b"", MARKER_TEXT):  # someone else's file has our lock's name
                return
            os.utime(self._path)
            if has_room(limits.SPARE_MEMORY_BYTES):  # a thread takes a stack and a heap of its own
                start_thread(_pulse, self._path, os.fstat(file), self._owner, self._released)


def _pulse(path: str, file: os.stat_result, owner: int, released: Event) -> None:
    while not released.wait(limits.LOCK_PULSE_SECONDS):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), file) and not is_stopped(owner):
                os.utime(path)


def _is_empty_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and not status.st_size


def sweep(directory: str, older_than: float = limits.ABANDONED_LOCK_SECONDS) -> None:
    """Deletes the lock files that killed holders left."""
    with suppress(OSError), os.scandir(directory) as files:
        for file in files:
            with suppress(OSError):
                is_a_lock = file.name.endswith(".lock") and re.fullmatch(_FILE, file.name)
                if is_a_lock and abs(time.time() - file.stat().st_mtime) >= older_than:
                    FileLock(file.path).remove_if_free()

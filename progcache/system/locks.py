"""Locks between processes and threads. They die with their holder.

A holder touches its lock's file several times a second. So others can tell when it has been stopped
or frozen, also from another container, and need not wait for it.
"""

from __future__ import annotations

import os
import re
import stat
import threading
import time
from contextlib import suppress

from progcache import limits
from progcache.system.files import close_lock, is_at, open_lock_file, try_lock
from progcache.system.forks import ForkAware
from progcache.system.processes import is_stopped
from progcache.values import reasons
from progcache.values.verdict import Fault

_FILE = r"progcache-(worker|worker-ahead|upload-[0-9a-f]{16}|(export-)?[0-9a-f]{32})\.lock"


def lock_path(directory: str, name: str) -> str:
    return os.path.join(directory, f"progcache-{name}.lock")


class Lock(ForkAware):
    """Its file is removed at the end, unless something is written in it.

    filelock is not used, because its import would add a hundredth to a first run.
    """

    _held: int | None = None
    _released: threading.Event | None = None

    def __init__(self, path: str, owner: int = 0) -> None:
        """The `owner` is the process for which we hold it, if that is another."""
        self._path, self._owner = path, owner
        super().__init__()

    def acquire(self, timeout: float = 0.0, silence: float = limits.STOPPED_SECONDS) -> bool:
        """Gives up early if the holder has shown no life for `silence` seconds."""
        deadline = time.monotonic() + timeout
        pause = 0.002
        try:
            while not self._try():
                if time.monotonic() >= deadline:
                    return False
                if timeout > limits.LOCK_WATCH_SECONDS and self._holder_is_stopped(silence):
                    deadline = 0.0  # after one more try, as it may have let go meanwhile
                time.sleep(pause)
                pause = min(pause * 1.5, 0.05)
        except OSError as error:
            raise Fault(reasons.STORE_UNUSABLE, f"cannot take a lock: {error}") from None
        self._show_life()
        return True

    def has_live_holder(self) -> bool:
        """A holder that is stopped loses the lock, so that another can do its work."""
        with self:
            if not os.path.exists(self._path) or self.acquire():
                return False
        if is_stopped := self._holder_is_stopped(limits.STOPPED_SECONDS):
            self.take_away()
        return not is_stopped

    def _holder_is_stopped(self, silence: float) -> bool:
        with suppress(OSError):
            touched = os.path.getmtime(self._path)
            if abs(time.time() - touched) > silence:  # perhaps only as the clock was set
                deadline = time.monotonic() + limits.LOCK_WATCH_SECONDS
                while os.path.getmtime(self._path) == touched:
                    if time.monotonic() > deadline:
                        return True
                    time.sleep(0.01)
        return False

    def take_away(self) -> None:
        """From its holder, which finds that it is no longer in place."""
        with suppress(OSError):
            if _is_empty_file(os.lstat(self._path)):
                os.unlink(self._path)

    @property
    def is_in_place(self) -> bool:
        """False once its file is deleted: it was taken away, or the whole store has gone."""
        return self._held is not None and is_at(self._path, self._held)

    def release(self) -> None:
        self._let_go(held=True)

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # or else it would hold on after its parent
            self._released = None
            self._close()

    def _close(self) -> None:
        if (file := self._forget()) is not None:
            os.close(file)

    __del__ = _close

    def _let_go(self, held: bool) -> None:
        if (file := self._forget()) is not None:
            is_ours = False
            try:
                is_ours = _is_empty_file(os.fstat(file))
            finally:
                close_lock(file, self._path, held) if is_ours else os.close(file)

    def _forget(self) -> int | None:
        if self._released:
            self._released.set()
        file, self._held, self._released = self._held, None, None
        return file

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _try(self) -> bool:
        self._held = file = open_lock_file(self._path)
        taken = False
        try:
            taken = try_lock(file)
        finally:
            if not taken:
                self._let_go(held=False)
        return taken

    def _show_life(self) -> None:
        assert self._held is not None
        self._released = threading.Event()
        with suppress(OSError, RuntimeError):  # without a thread, others wait less long for us
            os.lseek(self._held, 0, os.SEEK_SET)
            content = os.read(self._held, len(MARKER_TEXT))
            if content not in (b"", MARKER_TEXT):  # someone else's file, which only has our name
                return
            os.utime(self._path)
            arguments = (self._path, os.fstat(self._held), self._owner, self._released)
            threading.Thread(target=_pulse, args=arguments, daemon=True).start()


def _pulse(path: str, file: os.stat_result, owner: int, released: threading.Event) -> None:
    while not released.wait(limits.LOCK_PULSE_SECONDS):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), file) and not is_stopped(owner):
                os.utime(path)


def _is_empty_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and not status.st_size


def sweep(
    directory: str, older_than: float = limits.ABANDONED_LOCK_SECONDS, kinds: str = ""
) -> None:
    """Removes the files of holders that were killed, of locks whose names begin with `kinds`."""
    with suppress(OSError), os.scandir(directory) as files:
        for file in files:
            with suppress(OSError):
                is_a_lock = file.name.endswith(".lock") and re.fullmatch(_FILE, file.name)
                is_wanted = is_a_lock and file.name.startswith(f"progcache-{kinds}")
                if is_wanted and abs(time.time() - file.stat().st_mtime) >= older_than:
                    with Lock(file.path) as lock:
                        lock._try()


MARKER_TEXT = b"progcache made the store.sqlite in this folder. Writers lock this file.\n"

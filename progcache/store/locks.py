"""Locks between processes and threads. They die with their holder and leave no file behind."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from progcache.model import limits, reasons, system
from progcache.model.errors import Fault
from progcache.model.forks import ForkAware
from progcache.store.files import LOCK


class Lock(ForkAware):
    """Not filelock's, whose import would add a hundredth to a first run."""

    _held: int | None = None

    def __init__(self, directory: str, name: str) -> None:
        self._path = os.path.join(directory, name + LOCK)
        super().__init__()

    def acquire(self, timeout: float = 0.0) -> bool:
        deadline = time.monotonic() + timeout
        pause = 0.002
        try:
            while not self._try():
                if time.monotonic() >= deadline:
                    return False
                time.sleep(pause)
                pause = min(pause * 1.5, 0.05)
        except OSError as error:
            raise Fault(reasons.STORE_UNUSABLE, f"cannot take a lock: {error}") from None
        return True

    @property
    def is_in_place(self) -> bool:
        """No longer once its file is deleted. A new store may then be there, with its own locks."""
        return self._held is not None and system.is_at(self._path, self._held)

    def release(self) -> None:
        self._let_go(held=True)

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # or else it would hold on after its parent
            self._close()

    def _close(self) -> None:
        file, self._held = self._held, None
        if file is not None:
            os.close(file)

    __del__ = _close

    def _let_go(self, held: bool) -> None:
        file, self._held = self._held, None
        if file is not None:
            system.close_lock(file, self._path, held)

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _try(self) -> bool:
        flags = os.O_CREAT | os.O_RDWR | getattr(os, "O_NOFOLLOW", 0)
        self._held = file = system.patiently(os.open, self._path, flags, 0o600)
        taken = False
        try:
            taken = system.try_lock(file)
        finally:
            if not taken:
                self._let_go(held=False)
        return taken


def sweep(directory: str, older_than: float = limits.ABANDONED_LOCK_SECONDS) -> None:
    """Removes the files of holders that were killed."""
    with suppress(OSError), os.scandir(directory) as files:
        for file in files:
            if file.name.endswith(LOCK) and time.time() - file.stat().st_mtime >= older_than:
                with Lock(directory, file.name.removesuffix(LOCK)) as lock:
                    lock._try()

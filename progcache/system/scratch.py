"""Scratch folders, which we write outside the store.

Every process that uses a folder locks it. A sweep deletes the folders that nobody has locked, which
includes those of killed processes.
"""

from __future__ import annotations

import atexit
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from progcache.system.descriptors import Descriptor
from progcache.system.files import open_lock_file, own_temporary_folder, try_lock
from progcache.unpatched import copy_of, os

PREFIX = ".progcache-"
_MARKER = PREFIX + "held"  # a sweep deletes only folders that have this file


class HeldFolder(str):
    """The path of a scratch folder. No sweep removes the folder while this object lives."""

    release: weakref.finalize[..., HeldFolder]
    marker: Descriptor

    def __new__(cls, path: str) -> HeldFolder:
        """Creates the folder if needed. Raises BlockingIOError if a sweep is deleting it."""
        os.makedirs(path, 0o700, exist_ok=True)
        folder = super().__new__(cls, path)
        folder.marker = Descriptor(_lock(path, shared=True))
        folder.release = weakref.finalize(folder, folder.marker.close)
        return folder

    @property
    def is_held(self) -> bool:
        """False once the program has closed our descriptor, or the folder has been deleted."""
        return self.marker.is_ours and os.path.isdir(self)


def new_folder(parent: str | None = None) -> HeldFolder:
    def attempt() -> HeldFolder:
        os.mkdir(path := os.path.join(parent or root(), PREFIX + os.urandom(8).hex()), 0o700)
        return HeldFolder(path)

    for _ in range(2):
        with suppress(BlockingIOError, FileNotFoundError):  # a sweep took it before we locked it
            return attempt()
    return attempt()


def remove(folder: str) -> None:
    if isinstance(folder, HeldFolder):
        folder.release()  # Windows cannot delete an open file
    copy_of("shutil").rmtree(folder, ignore_errors=True)


@contextmanager
def temporary(parent: str | None = None) -> Iterator[str]:
    sweep(parent)
    folder = new_folder(parent)
    try:
        yield folder
    finally:
        remove(folder)


def sweep(parent: str | None = None) -> None:
    """Deletes the scratch folders that no process holds."""
    with suppress(OSError), os.scandir(parent or root()) as found:
        for each in found:
            if each.is_dir(follow_symlinks=False) and (not parent or each.name.startswith(PREFIX)):
                with suppress(OSError):
                    _remove_unless_held(each.path)


def root() -> str:
    try:
        return own_temporary_folder()
    except OSError:
        return private_root()


@cache
def private_root(parent: str | None = None) -> str:
    """A new temporary folder that is deleted at exit, for when the usual one cannot be used."""
    ours: str = copy_of("tempfile").mkdtemp(prefix="progcache-", dir=parent)
    atexit.register(remove, ours)
    return ours


def _remove_unless_held(directory: str) -> None:
    if sys.platform == "win32":  # Windows cannot rename an open file, or the folder that holds it
        marker = os.path.join(directory, _MARKER)
        os.rename(marker, marker)
        doomed = os.path.join(os.path.dirname(directory), PREFIX + os.urandom(8).hex())
        os.rename(directory, doomed)
        remove(doomed)
    else:
        lock = _lock(directory, shared=False)
        remove(directory)
        os.close(lock)


def _lock(directory: str, shared: bool) -> int:
    file = open_lock_file(os.path.join(directory, _MARKER), create=shared)
    try:
        if not try_lock(file, shared):
            raise BlockingIOError(f"{directory} is in use, or is being removed")
    except OSError as error:
        # On a file system without locks, a shared holder goes on without one.
        if isinstance(error, BlockingIOError) or not shared:
            os.close(file)
            raise
    return file

"""Directories that we write outside the store.

Each is locked by the processes that use it, and swept away once none does, also after a kill.
"""

from __future__ import annotations

import atexit
import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from progcache.model.digest import digest

PREFIX = ".progcache-"
_MARKER = PREFIX + "held"  # only a directory that has it is ours to sweep


class Held(str):
    """The path of a directory, which no sweep removes while this object lives."""

    release: weakref.finalize[..., Held]

    def __new__(cls, path: str) -> Held:
        """Makes it if need be. Raises BlockingIOError if it is being swept just now."""
        os.makedirs(path, 0o700, exist_ok=True)
        held = super().__new__(cls, path)
        held.release = weakref.finalize(held, os.close, _lock(path, shared=True))
        return held


@contextmanager
def temporary(parent: str | None = None) -> Iterator[str]:
    sweep(parent)
    for last_try in (False, False, True):
        try:
            held = Held(tempfile.mkdtemp(prefix=PREFIX, dir=parent or root()))
            break
        except (BlockingIOError, FileNotFoundError):  # swept before we could lock it
            if last_try:
                raise
    try:
        yield held
    finally:
        held.release()  # Windows deletes no open file
        shutil.rmtree(held, ignore_errors=True)


def sweep(parent: str | None = None) -> None:
    """Removes our directories there that nobody holds, and our links that lead nowhere."""
    with suppress(OSError), os.scandir(parent or root()) as found:
        for each in found:
            if each.is_symlink() and parent is None and not os.path.exists(each):
                with suppress(OSError):
                    if each.name == link_name(os.readlink(each)):
                        os.unlink(each)
            elif each.is_dir(follow_symlinks=False) and (
                not parent or each.name.startswith(PREFIX)
            ):
                with suppress(OSError):
                    _remove_unless_held(each.path)


def link_name(directory: str) -> str:
    """For a link to it in `root`. The name shows that we made the link."""
    return digest(os.fsencode(directory))[:32]


def root() -> str:
    """This user's own, and the same in every process."""
    shared = tempfile.gettempdir()
    if sys.platform == "win32":  # which gives each user a temporary directory
        os.makedirs(ours := os.path.join(shared, "progcache"), exist_ok=True)
        return ours
    ours = os.path.join(shared, f"progcache-{os.geteuid()}")
    with suppress(FileExistsError):
        os.mkdir(ours, 0o700)
    status = os.lstat(ours)
    private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return ours if private and stat.S_ISDIR(status.st_mode) else private_root()


@cache
def private_root(parent: str | None = None) -> str:
    """For when the usual one cannot be had."""
    ours = tempfile.mkdtemp(prefix="progcache-", dir=parent)
    atexit.register(shutil.rmtree, ours, ignore_errors=True)
    return ours


def _remove_unless_held(directory: str) -> None:
    if sys.platform == "win32":  # which renames neither an open file nor its directory
        marker = os.path.join(directory, _MARKER)
        os.rename(marker, marker)
        doomed = os.path.join(os.path.dirname(directory), PREFIX + os.urandom(8).hex())
        os.rename(directory, doomed)
        shutil.rmtree(doomed, ignore_errors=True)
    else:
        lock = _lock(directory, shared=False)
        shutil.rmtree(directory, ignore_errors=True)
        os.close(lock)


def _lock(directory: str, shared: bool) -> int:
    from progcache.model import system

    flags = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | os.O_CREAT * shared
    file = system.patiently(os.open, os.path.join(directory, _MARKER), flags, 0o600)
    try:
        if not system.try_lock(file, shared):
            raise BlockingIOError(f"{directory} is in use, or is being removed")
    except OSError as error:
        if isinstance(error, BlockingIOError) or not shared:  # else: a file system without locks
            os.close(file)
            raise
    return file

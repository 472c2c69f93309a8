"""Include directories that we write for the driver: for headers in memory, and for awkward paths.

clBuildProgram takes no headers from memory, so we write them to a folder named by their digest. The
path is the same in every process, because the drivers' own caches have it in their keys.
"""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakValueDictionary

from progcache.errors import Error
from progcache.system import scratch
from progcache.system.files import Draft, content_of
from progcache.unpatched import os
from progcache.values.entry import digest
from progcache.values.request import Files

_NEED_QUOTES = set(" \t\n\"'\\") - {os.sep}
_held: WeakValueDictionary[str, scratch.HeldFolder] = WeakValueDictionary()


def directory_of(files: Files) -> str:
    """Returns a directory with these files. It exists for as long as the caller keeps the result.

    Every call checks the files again, because the system may clean its temporary folder.
    """
    name = digest(*(part for name, text in files for part in (os.fsencode(name), text)))[:32]
    try:
        directory = _held.get(name)
        return _filled(directory if directory and directory.is_held else _hold(name), files)
    except OSError as error:
        with suppress(OSError):  # the disk may be full, so try Linux's folder in memory
            in_memory = os.path.join(scratch.private_root("/dev/shm"), name)
            return _filled(scratch.HeldFolder(in_memory), files)
        raise Error(f"cannot write headers for the driver to read: {error}") from None


def _filled(directory: scratch.HeldFolder, files: Files) -> str:
    for name, text in files:
        if not _holds(path := os.path.join(directory, name), text):
            _write(path, text)
    _held[os.path.basename(directory)] = directory
    return directory


def as_option(directory: str) -> str:
    """The directory as an argument of -I. PoCL 3 takes no quotes, so odd paths get a symlink."""
    if _NEED_QUOTES.isdisjoint(directory) and directory.isprintable():
        return str(directory)
    if os.name != "nt":  # on Windows, making a symlink needs a privilege
        with suppress(OSError):
            directory = _link_to(directory)
    return directory if _NEED_QUOTES.isdisjoint(directory) else f'"{directory}"'


def sweep() -> None:
    """Removes the scratch folders that no process holds, and our links that lead nowhere."""
    scratch.sweep()
    with suppress(OSError), os.scandir(scratch.root()) as found:
        for link in (each for each in found if each.is_symlink() and not os.path.exists(each)):
            with suppress(OSError):
                if link.name == _link_name(os.readlink(link)):
                    os.unlink(link)


def _link_to(directory: str) -> str:
    link = os.path.join(scratch.root(), _link_name(directory))
    with suppress(FileExistsError):
        os.symlink(directory, link, target_is_directory=True)
        sweep()
    return link


def _link_name(directory: str) -> str:
    """A link's name is the digest of its target, which proves to `sweep` that we made the link."""
    return digest(os.fsencode(directory))[:32]


def _holds(path: str, text: bytes) -> bool:
    return os.path.isfile(path) and content_of(path) == text


def _write(path: str, text: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with Draft(path) as draft:
        draft.write(text)
        try:
            draft.put_in_place()
        except PermissionError:  # on Windows, another process's driver may be reading the file
            if not _holds(path, text):
                raise


def _hold(name: str) -> scratch.HeldFolder:
    path = os.path.join(scratch.root(), name)
    if not os.path.isdir(path):
        sweep()
    try:
        return scratch.HeldFolder(path)
    except (BlockingIOError, FileNotFoundError):  # another process is sweeping it
        return scratch.HeldFolder(os.path.join(scratch.private_root(), name))

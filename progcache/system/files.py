"""Reading, locking and replacing files, in ways that work on every system.

Windows cannot rename or delete an open file, and does not append atomically.
"""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from progcache import limits
from progcache.errors import raise_if_shortage

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


WINDOWS = sys.platform == "win32"
LOCKLESS_SQLITE = "win32-none" if WINDOWS else "unix-none"

_PAST_ANY_END = 1 << 30  # Windows' locks keep readers out too, so ours lie where nobody reads


def try_lock(file: int, shared: bool = False) -> bool:
    """A lock on an open file, which ends when that is closed or its process dies.

    The last holder unlinks the file, and a lock on an unlinked file excludes no one.
    """
    try:
        if sys.platform == "win32":
            if not shared:  # or else it is enough that the file is open
                os.lseek(file, _PAST_ANY_END, os.SEEK_SET)
                msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
            return True
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return os.fstat(file).st_nlink > 0


def is_at(path: str, file: int) -> bool:
    """Whether the path still leads to this open file."""
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.fstat(file))
    return False


def close_lock(file: int, path: str, held: bool) -> None:
    """Leaves no file. On Windows the last to close it removes it, and the others cannot."""
    if held and not WINDOWS and is_at(path, file):
        with suppress(OSError):
            os.unlink(path)
    os.close(file)
    if WINDOWS:
        with suppress(OSError):
            os.unlink(path)


def wait_to_append(file: int) -> None:
    """Until the file is closed, others wait: on Windows two would write over each other."""
    deadline = time.monotonic() + limits.WINDOWS_FILE_SECONDS
    while WINDOWS and not try_lock(file) and time.monotonic() < deadline:
        time.sleep(0.001)


def when_released(action: Callable[[], object]) -> None:
    """Repeats a file operation briefly. Windows refuses it while another process has the file."""
    deadline = time.monotonic() + limits.WINDOWS_FILE_SECONDS
    while WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            action()
            return
        time.sleep(0.002)
    action()


def open_lock_file(path: str, create: bool = True) -> int:
    flags = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | os.O_CREAT * create
    opened: list[int] = []
    when_released(lambda: opened.append(os.open(path, flags, 0o600)))
    return opened[0]


class Draft:
    """A file that is written under another name and then renamed, so nobody sees half of it.

    Use it in a `with` block. At the end, a draft that was not put in place is deleted.
    """

    def __init__(self, target: str, folder: str = "", suffix: str = ".draft") -> None:
        self._target = target
        self.path = os.path.join(folder or os.path.dirname(target), draft_name(suffix))

    def write(self, content: bytes, sync: bool = False) -> None:
        with open(self.path, "xb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def put_in_place(self) -> None:
        when_released(lambda: os.replace(self.path, self._target))

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            os.unlink(self.path)


def draft_name(suffix: str = ".draft") -> str:
    return f"progcache-{os.urandom(8).hex()}{suffix}"


def own_temporary_folder() -> str:
    """The same folder for all of this user's processes. Raises OSError if it is not private.

    `run` needs it before it starts a program, and `tempfile` takes too long to import for that.
    """
    choices = (*map(os.getenv, ("TMPDIR", "TEMP", "TMP")), "/tmp", "/var/tmp")
    usable = (each for each in choices if each and os.path.isdir(each) and os.access(each, os.W_OK))
    shared = os.path.abspath(next(usable, os.devnull))
    if sys.platform == "win32":  # there, each user has a temporary folder of their own
        os.makedirs(ours := os.path.join(shared, "progcache"), exist_ok=True)
        return ours
    with suppress(FileExistsError):
        os.mkdir(ours := os.path.join(shared, f"progcache-{os.geteuid()}"), 0o700)
    status = os.lstat(ours)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022 or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"another user controls {ours}")
    return ours


def user_caches(environment: Mapping[str, str]) -> str:
    """The folder for a user's caches on Linux. It is not absolute if the user has no home."""
    chosen = environment.get("XDG_CACHE_HOME", "").strip()
    return chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache")


def mounts() -> list[tuple[str, str]]:
    """Places and types, where there is no /proc. Windows' network drives resolve to UNC paths."""
    if WINDOWS:
        return []
    import psutil

    try:
        return [(each.mountpoint, each.fstype) for each in psutil.disk_partitions(all=True)]
    except OSError:
        return []


def descriptors_are_short() -> bool:
    if os.name != "posix":
        return False
    try:
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    return 0 < os.sysconf("SC_OPEN_MAX") <= lowest_free + limits.SPARE_DESCRIPTORS


def content_of(path: str, size: int = -1) -> bytes:
    """Empty if it cannot be read, as it then is to a driver."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size)
    except OSError as error:
        raise_if_shortage(error)
        return b""

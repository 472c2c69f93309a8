"""Reading, locking and replacing files on every system, and finding the user's folders and mounts.

`progcache run` imports this before it starts a program, so it imports little.
Windows cannot rename or delete an open file, and does not append atomically.
"""

import errno
import stat
import sys

from progcache import limits
from progcache.errors import raise_if_shortage
from progcache.unpatched import copy_of, open, os, time, variable

if sys.platform == "win32":
    import msvcrt
else:
    fcntl = copy_of("fcntl")


WINDOWS = sys.platform == "win32"
LOCKLESS_SQLITE = "win32-none" if WINDOWS else "unix-none"

_PAST_ANY_END = 1 << 30  # Windows' locks also block reads, so we lock a byte past the file's end


def try_lock(file: int, shared: bool = False) -> bool:
    """Tries to lock an open file. The lock ends when the file is closed or the process dies.

    Returns False for a file that its last holder has unlinked, since locking that excludes no one.
    """
    try:
        if sys.platform == "win32":
            if not shared:  # for a shared lock, it is enough that the file is open
                os.lseek(file, _PAST_ANY_END, os.SEEK_SET)
                msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
            return True
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return os.fstat(file).st_nlink > 0


def is_at(path: str, file: int) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(file))
    except OSError:
        return False


def wait_to_append(file: int) -> None:
    """Locks the file on Windows until it is closed, or two appends would overwrite each other."""
    start = time.monotonic()
    while WINDOWS and not try_lock(file) and _may_be_released_soon(start):
        pass


def append_line(path: str, line: bytes) -> None:
    """Opens the file for each line, so that it can be rotated. Never waits for a pipe's reader."""
    extra = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    if is_sudo_users(path) and not os.path.exists(path):
        raise PermissionError(errno.EACCES, "under sudo, root would own this file of the user's")
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | extra, 0o600)
    try:
        wait_to_append(file)
        os.write(file, line)
    finally:
        os.close(file)


def replace(source: str, target: str) -> None:
    start = time.monotonic()
    while True:
        try:
            return os.replace(source, target)
        except PermissionError:
            if not _may_be_released_soon(start):
                raise


def _may_be_released_soon(start: float) -> bool:
    """Whether to try again. Windows refuses a file that is open elsewhere, but seldom for long."""
    if not WINDOWS:
        return False
    time.sleep(limits.FIRST_POLL_SECONDS)
    return time.monotonic() < start + limits.WINDOWS_FILE_SECONDS


def remove_if_possible(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:  # it is gone, or on Windows another process still has it open
        return


def open_lock_file(path: str, create: bool = True) -> int:
    flags = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | (os.O_CREAT if create else 0)
    start = time.monotonic()
    while True:
        try:
            return os.open(path, flags, 0o600)
        except PermissionError:
            if not _may_be_released_soon(start):
                raise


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
        replace(self.path, self._target)

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        remove_if_possible(self.path)


def draft_name(suffix: str = ".draft") -> str:
    return f"progcache-{os.urandom(8).hex()}{suffix}"


def own_temporary_folder(within: str = "") -> str:
    """The temporary folder that all of this user's processes share. Raises OSError if not private.

    `run` needs it before it starts a program, and cannot afford the time to import `tempfile`.
    """
    choices = (within, *map(os.getenv, ("TMPDIR", "TEMP", "TMP")), "/tmp", "/var/tmp")
    usable = (each for each in choices if each and os.path.isdir(each) and os.access(each, os.W_OK))
    shared = os.path.abspath(next((e for e in usable if not is_sudo_users(e)), os.devnull))
    if sys.platform == "win32":  # on Windows, each user already has a private temporary folder
        os.makedirs(ours := os.path.join(shared, "progcache"), exist_ok=True)
        return ours
    os.makedirs(ours := os.path.join(shared, f"progcache-{os.geteuid()}"), 0o700, exist_ok=True)
    status = os.lstat(ours)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022 or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"another user controls {ours}")
    return ours


def without_links(text: str) -> str:
    """Replaces the links of `staging.as_option` with their directories, for showing to a user."""
    import re

    def directory(link: re.Match[str]) -> str:
        return os.readlink(link[0]) if os.path.islink(link[0]) else link[0]

    return re.sub(r"/\S*progcache-\w+/[0-9a-f]{32}", directory, text)


def user_caches(chosen: str | None) -> str:
    """The folder for a user's caches on Linux. `chosen` is XDG_CACHE_HOME.

    The path is not absolute if the user has no home directory.
    """
    folder, home = (chosen or "").strip(), variable("HOME") or "~"
    if not os.path.isabs(folder):
        folder = os.path.join(os.path.expanduser(home), ".cache")
    return os.path.expanduser("~root/.cache") if is_sudo_users(folder) else folder


UNDER_SUDO = "under sudo, root writes nothing into the user's folders"


def is_sudo_users(path: str) -> bool:
    """Whether we are root by sudo, and the path is in a folder of the user who ran that.

    A file of root's there could keep the user's own programs from writing.
    """
    user = variable("SUDO_UID")
    if sys.platform == "win32" or not user.isdecimal() or not int(user) or os.geteuid():
        return False
    here, below = os.path.realpath(path), ""
    while here != below:
        if os.path.exists(here) and os.stat(here).st_uid == int(user):
            return True
        here, below = os.path.dirname(here), here
    return False


def roots_own_caches() -> dict[str, str]:
    """Under sudo, the variable that keeps the caches of pyopencl and drivers out of the home."""
    chosen = variable("XDG_CACHE_HOME")
    is_needed = is_sudo_users(chosen or variable("HOME"))
    return {"XDG_CACHE_HOME": user_caches(chosen)} if is_needed else {}


def mounts() -> list[tuple[str, str]]:
    """Mount points and their types, for systems without /proc.

    Windows needs none, because its network drives resolve to UNC paths.
    """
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
    """The file's bytes, or b"" if it cannot be read: a driver would get nothing from it either."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size)
    except OSError as error:
        raise_if_shortage(error)
        return b""

"""Finding the directory of this host's store, and checking that no other user can write to it."""

from __future__ import annotations

import re
import stat
import sys
from contextlib import suppress

from progcache.system.files import is_sudo_users, mounts, user_caches
from progcache.unpatched import copy_of, open, os, variable
from progcache.values import reasons
from progcache.values.verdict import Fault

HOSTS = "hosts"
# With these files, backup tools and git skip the folder. The signature is the standard one.
TAGS = {
    "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"
    b"# This folder is a cache of progcache. See https://bford.info/cachedir/\n",
    ".gitignore": b"# This folder is a cache of progcache.\n*\n",
}

_NETWORK_TYPES = (
    "nfs nfs4 lustre gpfs cifs smb3 smbfs beegfs ceph glusterfs panfs afs ocfs2 gfs2 "
    "pvfs2 orangefs wekafs daos dfuse sshfs ceph-fuse gcsfuse s3fs juicefs rclone mfs afpfs webdav"
)


def store_directory(chosen: str | None) -> str:
    """On a network file system SQLite's locks are unreliable, so each host has its own store."""
    directory = chosen or default_directory()
    if _is_shared_by_hosts(directory):
        return os.path.join(
            directory, HOSTS, re.sub(r"[^\w.-]", "_", copy_of("_socket").gethostname())
        )
    return directory


def is_per_host(directory: str) -> bool:
    """Whether this is a host's folder from `store_directory`, not a user's folder in `hosts`."""
    return os.path.basename(os.path.dirname(directory)) == HOSTS and _is_shared_by_hosts(directory)


def _is_shared_by_hosts(directory: str) -> bool:
    real = os.path.realpath(directory)
    is_unc = real.startswith("\\\\") or directory.startswith("\\\\")
    return is_unc or is_on_network(real, mount_table())


def default_directory() -> str:
    directory = os.path.join(user_caches(variable("XDG_CACHE_HOME")), "progcache")
    if sys.platform != "linux" or not os.path.isabs(variable("HOME")):
        import platformdirs  # only here: it usually gives the path above, and would slow every hit

        with suppress(RuntimeError):
            usual = platformdirs.user_cache_dir("progcache", appauthor=False)
            directory = directory if is_sudo_users(usual) else usual
    # Without a home directory, we name a folder that cannot be made, and builds go on uncached.
    return directory if os.path.isabs(directory) else os.path.join(os.devnull, "no-home-directory")


def mount_table() -> bytes:
    try:
        with open("/proc/self/mounts", "rb") as table:
            return table.read()
    except (FileNotFoundError, PermissionError):
        lines = (b"- %s %s" % (_escaped(point), kind.encode()) for point, kind in mounts())
        return b"\n".join(lines)


def _escaped(path: str) -> bytes:
    written = os.fsencode(path)
    for blank in b"\\ \t\n":  # the mount table writes these characters in octal
        written = written.replace(bytes([blank]), b"\\%03o" % blank)
    return written


def is_on_network(path: str, mounts: bytes) -> bool:
    wanted = _escaped(path) + b"/"
    longest, kind = 0, b""
    for line in mounts.splitlines():
        _, point, type_, *_ = *line.split(b" ", 3), b"", b""
        point = point.rstrip(b"/") + b"/"
        if type_ and wanted.startswith(point) and len(point) >= longest:  # a later mount wins
            longest, kind = len(point), type_
    return kind.decode("latin-1").removeprefix("fuse.") in _NETWORK_TYPES.split()


def is_trusted(directory: str, *paths: str) -> bool:
    """Whether we can rule out that another user wrote these files in the directory."""
    owners, folder = {0, os.geteuid() if hasattr(os, "geteuid") else 0}, os.stat(directory)
    if folder.st_uid in owners and not folder.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
        return True  # nobody else may enter it. On Windows, no folder looks so
    from progcache.system import users

    for path in paths:
        with suppress(FileNotFoundError):
            link, status = os.lstat(path), os.stat(path)
            if not {link.st_uid, status.st_uid} <= owners or users.may_be_written_by_others(path):
                return False
    return True


def check_ownership(database: str) -> None:
    """Refuses a store that another user can write, because its binaries are code that will run."""
    real = os.path.realpath(database) if os.path.islink(database) else database
    if not is_trusted(os.path.dirname(real), real, real + "-wal", real + "-shm"):
        raise Fault(
            reasons.STORE_UNTRUSTED,
            f"another user owns or may write {database}; if it is yours, run `chmod -R go-w` on "
            "its folder; if not, set PROGCACHE_DIR to a directory of your own, and share entries "
            "through a folder in PROGCACHE_REMOTE",
        )


def make_private(directory: str) -> None:
    if os.path.basename(parent := os.path.dirname(directory)) == HOSTS:
        _make_tagged(os.path.dirname(parent))
    _make_tagged(directory)


def _make_tagged(directory: str) -> None:
    """A folder that was there already gets no tags, as it may hold files that the user wants."""
    try:
        os.makedirs(directory, 0o700)
    except FileExistsError:
        if not os.path.isdir(directory):
            raise
        return
    for name, content in TAGS.items():
        with suppress(OSError), open(os.path.join(directory, name), "xb") as file:
            file.write(content)

"""Other users: whether they may write to a file of ours, and whether we act for one under sudo."""

import stat
import sys
from contextlib import suppress

from progcache.unpatched import os


def may_be_written_by_others(path: str) -> bool:
    """Whether anyone but root and the file's owner may write to it."""
    status = os.stat(path)
    if sys.platform == "win32" or not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return False
    if status.st_mode & stat.S_IWOTH or _has_access_list(path):
        return True
    return not _holds_only(status.st_gid, status.st_uid)


def _has_access_list(path: str) -> bool:
    """If so, the group's bits stand for every user and group that the list names."""
    if sys.platform == "linux":
        with suppress(OSError):
            return "system.posix_acl_access" in os.listxattr(path)
    return False


def _holds_only(group: int, user: int) -> bool:
    """A group that seems empty does not count: a directory service may keep its members."""
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    try:
        members = {pwd.getpwnam(name).pw_uid for name in grp.getgrgid(group).gr_mem}
    except KeyError:
        return False
    members |= {each.pw_uid for each in pwd.getpwall() if each.pw_gid == group}
    return members | {0} == {user, 0} and user in members

"""Whether other users may write to a file of ours."""

import stat
import sys
from contextlib import suppress

from progcache.unpatched import os

# In Windows' notation: everyone, and all who are signed in, users, guests or at the keyboard.
_CROWDS = ("WD", "AU", "BU", "DU", "BG", "DG", "AN", "NU", "IU")
_WRITING_RIGHTS = {"FA", "FW", "GA", "GW", "DC", "LC", "WD", "WO"}
_WRITING_BITS = 0x500C0006


def may_be_written_by_others(path: str) -> bool:
    """Whether anyone but root and the file's owner may write to it."""
    status = os.stat(path)
    if sys.platform == "win32":
        return lets_a_crowd_write(_windows_access_list(path))
    if not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return False
    if status.st_mode & stat.S_IWOTH or _has_access_list(path):
        return True
    return not _holds_only(status.st_gid, status.st_uid)


def lets_a_crowd_write(access_list: str) -> bool:
    """Whether Windows' list, written in SDDL, lets one of its groups of ordinary users write."""
    for entry in access_list.split("(")[1:]:
        fields = entry.rstrip(")").split(";")
        if len(fields) < 6:
            continue
        kind, rights, whom = fields[0], fields[2], fields[5]
        names = {rights[index : index + 2] for index in range(0, len(rights), 2)}
        bits = int(rights, 16) if rights.startswith("0x") else 0
        if kind == "A" and whom in _CROWDS and (bits & _WRITING_BITS or names & _WRITING_RIGHTS):
            return True
    return False


def _windows_access_list(path: str) -> str:
    """It is empty if the file system has no such lists."""
    if sys.platform != "win32":
        return ""
    import ctypes

    system, text, of_access = ctypes.WinDLL("advapi32"), ctypes.c_wchar_p(), 4
    found, size = ctypes.create_string_buffer(1 << 17), ctypes.c_ulong()
    if system.GetFileSecurityW(path, of_access, found, len(found), ctypes.byref(size)):
        as_text = system.ConvertSecurityDescriptorToStringSecurityDescriptorW
        as_text(found, 1, of_access, ctypes.byref(text), None)
    access_list = text.value or ""
    ctypes.WinDLL("kernel32").LocalFree(text)
    return access_list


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

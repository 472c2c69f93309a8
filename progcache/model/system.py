"""What differs between operating systems. A local hit on Linux does not import this.

Windows renames and deletes no open file, has no signals, and does not append atomically.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from progcache.model import limits

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

T = TypeVar("T")

WINDOWS = sys.platform == "win32"
LOCKLESS_SQLITE = "win32-none" if WINDOWS else "unix-none"

_PAST_ANY_END = 1 << 30  # Windows' locks keep readers out too, so ours lie where nobody reads


# Files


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
    deadline = time.monotonic() + 3 * limits.BRIEF_WAIT_SECONDS
    while WINDOWS and not try_lock(file) and time.monotonic() < deadline:
        time.sleep(0.001)


def patiently(action: Callable[..., T], *arguments: object) -> T:
    """Windows refuses a file for as long as another process, or a virus scanner, is at it."""
    deadline = time.monotonic() + 3 * limits.BRIEF_WAIT_SECONDS
    while WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            return action(*arguments)
        time.sleep(0.002)
    return action(*arguments)


def mounts() -> list[tuple[str, str]]:
    """Places and types, where there is no /proc. Windows' network drives resolve to UNC paths."""
    if WINDOWS:
        return []
    import psutil

    try:
        return [(each.mountpoint, each.fstype) for each in psutil.disk_partitions(all=True)]
    except OSError:
        return []


# Processes


def is_stopped(process: int) -> bool:
    """As by Ctrl-Z or a debugger. Only Linux is asked: it alone has helpers that outlast that."""
    if not process or sys.platform != "linux":
        return False
    with suppress(OSError), open(f"/proc/{process}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b") ")[2][:1] in (b"T", b"t")
    return False


def python() -> tuple[str, dict[str, str]]:
    """How to start this Python: a program, and the variables that it needs.

    On Windows a virtual environment's program only starts the real one, which we could then
    neither measure nor be sure to end.
    """
    real = getattr(sys, "_base_executable", sys.executable)
    if WINDOWS and real != sys.executable:
        return real, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def apart(low_priority: bool = False) -> dict[str, Any]:
    """Popen's options for a process that opens no window, and that Ctrl-C does not reach."""
    if sys.platform == "win32":
        import subprocess

        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        return {"creationflags": flags | subprocess.BELOW_NORMAL_PRIORITY_CLASS * low_priority}
    return {"start_new_session": True}


def detach(command: list[str], environment: Mapping[str, str], low_priority: bool) -> None:
    """Starts a process that outlives us, and holds none of our pipes or directories."""
    import subprocess

    if not WINDOWS:  # through a shell that exits at once, so that it is not our child
        # macOS takes these variables from its own shell, so they travel as arguments.
        purged = [f"{n}={value}" for n, value in environment.items() if n.startswith("DYLD_")]
        restore = ["/usr/bin/env", *purged] if purged else []
        command = ["/bin/sh", "-c", '"$@" &', "sh", *restore, *command]
    process = subprocess.Popen(
        command,
        env=environment,
        cwd=os.path.abspath(os.sep),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **apart(low_priority),
    )
    if sys.platform == "win32":
        process.returncode = 0  # there is nothing to reap, and Popen would warn that it runs on
    else:
        process.wait()
        if low_priority:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, process.pid, 10)


def output_of(
    command: list[str], environment: Mapping[str, str], seconds: float
) -> tuple[int, str, str]:
    """Its exit status, output and errors; raises TimeoutExpired.

    Through files: a process that a driver starts would inherit a pipe, and keep it from ending.
    """
    import subprocess
    from tempfile import TemporaryFile

    with TemporaryFile() as out, TemporaryFile() as errors:
        status = subprocess.call(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            timeout=seconds,
        )
        out.seek(0)
        errors.seek(0)
        return status, out.read().decode(errors="replace"), errors.read().decode(errors="replace")


def cpu() -> str:
    """What tells CPU generations apart, where there is no /proc."""
    if sys.platform == "darwin":  # where `platform.processor` is "arm" or "i386" for them all
        import subprocess

        ask = ["/usr/sbin/sysctl", "-n", "hw.machine", "machdep.cpu.brand_string"]
        answer = subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return " ".join(os.fsdecode(answer.stdout).split())
    import platform

    return f"{platform.machine()} {platform.processor()}"

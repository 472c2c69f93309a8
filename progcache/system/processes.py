"""Starting our own processes on any system, and checking for stopped processes and spare cores."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from progcache import limits, settings
from progcache.system.environment import without_our_layer
from progcache.system.files import WINDOWS, roots_own_caches
from progcache.system.imports import import_path
from progcache.unpatched import Lock, copy_of, open, os, time, variables

subprocess = copy_of("subprocess")
if sys.platform != "win32":  # there it also starts threads
    vars(subprocess)["threading"] = SimpleNamespace(Lock=Lock)
_LOW_PRIORITY = 10  # as `nice` counts


def is_stopped(process: int) -> bool:
    """Whether Ctrl-Z or a debugger has stopped the process.

    Only Linux is checked, because only there does a helper run on while its program is stopped.
    """
    if not process or sys.platform != "linux":
        return False
    with suppress(OSError), open(f"/proc/{process}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b") ")[2][:1] in (b"T", b"t")
    return False


def this_python() -> tuple[str, dict[str, str]]:
    """How to start this Python: a program, and the variables that it needs.

    On Windows, a virtual environment's python.exe only launches the real one. We start the real one
    directly, because otherwise we could neither measure it nor be sure to end it.
    """
    real = getattr(sys, "_base_executable", sys.executable)
    if WINDOWS and real != sys.executable:
        return real, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def detached_options(low_priority: bool = False, new_session: bool = True) -> dict[str, Any]:
    """Popen's options for a process that opens no window, and that Ctrl-C does not reach.

    Without a `new_session` it shares our priority, and must leave our process group itself.
    """
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        if low_priority:
            flags |= subprocess.BELOW_NORMAL_PRIORITY_CLASS
        return {"creationflags": flags}
    return {"start_new_session": new_session}


def detach(command: list[str], environment: Mapping[str, str], low_priority: bool) -> None:
    """Starts a process that outlives us, and holds none of our pipes or directories."""
    if not WINDOWS:  # start it from a shell that exits at once, so that it is not our child
        # macOS strips these variables when it starts /bin/sh, so we pass them as arguments.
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
        **detached_options(low_priority),
    )
    if sys.platform == "win32":
        process.returncode = 0  # Windows has nothing to reap, and Popen would warn of a live child
    else:
        process.wait()
        if low_priority:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, process.pid, _LOW_PRIORITY)


def give_way() -> None:
    """Gives our session our own low priority, since Linux may share out the cores by session."""
    if sys.platform != "linux":
        return
    for pause in limits.WORKER_RETRY_SECONDS:
        try:
            with open("/proc/self/autogroup", "wb", buffering=0) as session:
                session.write(b"%d" % _LOW_PRIORITY)
            return
        except BlockingIOError:  # the whole machine may do this only ten times a second
            time.sleep(pause)
        except OSError:
            return


# The null device fills sys.path[0], since `import_path` takes that entry for the user's folder.
_BOOT = (
    "import os, sys; sys.path[:] = [os.devnull, *sys.argv.pop(1).split(os.pathsep)]; "
    "import {0}; sys.exit({0}.main())"
)


def python_command(module: str, *arguments: object) -> list[str]:
    """A command that runs `module.main` with our import path. Run it in `own_environment`."""
    return [this_python()[0], "-c", _BOOT.format(module), import_path(), *map(str, arguments)]


def own_environment(chosen: settings.Settings) -> dict[str, str]:
    """The environment for a process of ours: with these settings, and with no hook and no layer."""
    ours = ("PROGCACHE_", "_PROGCACHE_", "PYTHONPATH", "PYTHONINSPECT", "PYTHONWARNINGS")
    kept = {name: value for name, value in variables().items() if not name.startswith(ours)}
    kept = without_our_layer(kept) | roots_own_caches() | this_python()[1]
    kept["_PROGCACHE_PYTHON"] = ""  # the layer of `enable --system` then does nothing
    # A command does its work with the cache off too, and so must the processes that it starts.
    return kept | settings.for_child(chosen, kept) | {"PROGCACHE_DISABLE": "0"}


def spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (cores or 1) - 1

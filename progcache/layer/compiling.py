"""Compiles the layer's C library, both for the wheel and in a checkout."""

from __future__ import annotations

import os
import sys

from progcache import limits
from progcache.system.environment import MACHINE_FILE
from progcache.system.files import Draft

_HERE = os.path.dirname(os.path.abspath(__file__))

SOURCES = os.path.join(_HERE, "c")
# `nodelete` keeps the layer loaded, because a program may unload its loader and keep its handles.
LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete")
# Under these, a build is named after a library on the stack, and not after the executable.
INTERPRETERS = (
    *("python", "pypy", "java", "node", "ruby", "perl", "julia", "lua", "luajit", "php", "R"),
    *("dotnet", "mono", "octave-cli", "octave-gui", "MATLAB"),
)


def files(suffix: str = "") -> list[str]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(SOURCES) for name in names)
    return sorted(path for path in paths if path.endswith(suffix))


def flags(**other_limits: float) -> list[str]:
    texts = {"LAYER_INTERPRETERS": " ".join(INTERPRETERS), "LAYER_MACHINE_FILE": MACHINE_FILE}
    values = vars(limits) | other_limits | {name: f'"{text}"' for name, text in texts.items()}
    defined = [f"-D{name}={value}" for name, value in values.items() if name.startswith("LAYER_")]
    return ["-std=c11", "-D_GNU_SOURCE", "-pthread", f"-I{SOURCES}", *defined]


def refresh(target: str) -> str | None:
    """Calls `build`, unless the target is newer than every file that goes into it."""
    newest = max(map(os.path.getmtime, [*files(), limits.__file__, __file__]))
    return None if os.path.exists(target) and os.path.getmtime(target) >= newest else build(target)


def build(target: str) -> str | None:
    """Compiles the layer into `target`. Returns None, or the reason why that failed."""
    import shlex
    import subprocess

    if sys.platform != "linux":
        return "the layer runs only on Linux"
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with Draft(target) as draft:  # not in place: running programs have the target mapped
        sources = [*LIBRARY_FLAGS, *files(".c"), "-ldl"]
        command = [*compiler, "-O2", *flags(), *sources, "-o", draft.path]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            return f"the C compiler {compiler[0]} cannot be run: {error.strerror}"
        if done.returncode:
            return f"{compiler[0]} failed:\n{done.stderr}"
        draft.put_in_place()
    return None

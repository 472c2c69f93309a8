"""Caching for any OpenCL program: a layer in C, and a helper process that runs the cache for it.

In c/, attach/ gets into the drivers' tables, calls/ replaces their functions, helper/ talks to the
helper, and pocl/ has PoCL's quick export. Each uses only those after it, and the files beside them.
"""

from __future__ import annotations

import os
import sys

from progcache.layer import compiling
from progcache.system.environment import (
    LAYER_LIBRARY,
    LAYERS_VARIABLE,
    LOADERS_LISTS,
    listed_in,
    users_libraries,
)
from progcache.system.imports import import_path

_HERE = os.path.dirname(os.path.abspath(__file__))


def library() -> str | None:
    """The layer's path, or None if it was not built. In a checkout, changed C is compiled first."""
    path = os.path.join(_HERE, LAYER_LIBRARY)
    if os.path.isdir(os.path.join(_HERE, "c")):
        return None if compiling.refresh(path) else path
    return path if os.path.exists(path) else None


def can_follow_loaders() -> bool:
    """Whether the layer also works if it is loaded as a driver. See c/patching.h."""
    return os.uname().machine in ("x86_64", "aarch64")


def variables(environment: dict[str, str]) -> dict[str, str]:
    """The environment variables that turn the layer on. Empty if the layer cannot be used."""
    path = library()
    if path is None or os.pathsep in path or not sys.executable:
        return {}
    libraries = users_libraries(environment)
    # We go first, to attach before the loader loads a driver, and to lie beneath other layers.
    return {
        name: os.pathsep.join([path, *listed_in(environment, name, ours=False)])
        for name in (LOADERS_LISTS if can_follow_loaders() else [LAYERS_VARIABLE])
    } | {
        # How to start the helper. It gets no other PYTHON* or LD_* variable from the program.
        "_PROGCACHE_PYTHON": sys.executable,
        "_PROGCACHE_IMPORTS": import_path(),
        "_PROGCACHE_LIBRARIES": f"LD_LIBRARY_PATH={libraries}" if libraries else "",
    }

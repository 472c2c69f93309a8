"""The door for any OpenCL program: a layer in C, and the helper that runs the core for it."""

from __future__ import annotations

import os
import sys

from progcache.layer import compiling
from progcache.system.environment import LAYER_LIBRARY, LAYERS_VARIABLE, layers_in
from progcache.system.imports import import_path

_HERE = os.path.dirname(os.path.abspath(__file__))


def library() -> str | None:
    """The layer's path, or None if it was not built. A checkout builds it when the C changes."""
    path = os.path.join(_HERE, LAYER_LIBRARY)
    if os.path.isdir(os.path.join(_HERE, "c")):
        return None if compiling.refresh(path) else path
    return path if os.path.exists(path) else None


def variables(environment: dict[str, str]) -> dict[str, str]:
    """What to add to an environment to turn the layer on. Empty if there is no layer."""
    path = library()
    if path is None or os.pathsep in path or not sys.executable:
        return {}
    return {
        # The first lies nearest to the driver, so other layers see the program's own calls, and
        # what they change reaches the key.
        LAYERS_VARIABLE: os.pathsep.join([path, *layers_in(environment, ours=False)]),
        "_PROGCACHE_PYTHON": sys.executable,
        "_PROGCACHE_IMPORTS": import_path(),
    }

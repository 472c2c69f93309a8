"""Lets a progcache from pipx or uv see the drivers of the user's active environment."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from progcache import limits
from progcache.cli import active_drivers
from progcache.cli.run.python import is_a_tool, other_on_path
from progcache.settings import Settings
from progcache.system import scratch
from progcache.system.processes import own_environment

_VENDORS = "OCL_ICD_VENDORS"


@contextmanager
def its_drivers() -> Iterator[None]:
    """Within the block, loaders find those drivers. A conda environment may have its own."""
    if not (libraries := _libraries()):
        yield
        return
    with scratch.temporary() as folder:
        for number, library in enumerate(libraries):
            Path(folder, f"{number}.icd").write_bytes(library + b"\n")
        os.environ[_VENDORS] = os.path.join(folder, "")  # CUDA's loader needs the last slash
        try:
            yield
        finally:
            del os.environ[_VENDORS]


def _libraries() -> list[bytes]:
    prefix = os.getenv("VIRTUAL_ENV") or os.getenv("CONDA_PREFIX")
    if not prefix or not is_a_tool() or os.getenv(_VENDORS) or sys.platform != "linux":
        return []
    loader = os.path.join(prefix, "lib", "libOpenCL.so.1")
    python = [other_on_path(), "-I"]
    if not python[0].startswith(prefix):  # an environment may have only native programs
        python = [sys.executable, "-I", "-S"]
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(
            [*python, active_drivers.__file__, loader],
            env=own_environment(Settings()),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limits.PROBE_SECONDS,
        ).stdout
        return list(dict.fromkeys(said.split(b"\0")[1:-1]))  # a driver may print around them
    return []

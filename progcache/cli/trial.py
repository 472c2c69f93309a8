"""Times a command with and without the cache, for `measure`, the demo and the benchmark.

The plain and the cached runs each have a pretend machine: a scratch home with its own caches.
Each home is moved to one and the same path for its runs, since a command may print that path.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from progcache import limits
from progcache.cli.shell import without_env
from progcache.errors import Error
from progcache.store.journal import SCANS
from progcache.system.files import remove_if_possible
from progcache.system.processes import python_command
from progcache.values.text import readable

COLD, WARM = "plain, first run", "plain, second run"
FIRST, SECOND, NEW_MACHINE = "cached, first run", "cached, second run", "cached, new machine"
# Without these variables, drivers and programs keep their caches in the home or XDG_CACHE_HOME.
_CACHE_VARIABLES = (
    *("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR"),
    *("cl_cache_dir", "AMD_COMGR_CACHE_DIR", "OPENCV_OPENCL_CACHE_DIR", "SYCL_CACHE_DIR"),
)
_CACHES_AT_HOME = (".cache", ".nv", ".boost_compute")
# The user's other settings hold, since they decide what the command gains.
_ONLY_THE_SCRATCH_STORE = {
    "PROGCACHE_REMOTE": " ",  # Windows drops an empty variable
    "PROGCACHE_BUNDLES": " ",
    "PROGCACHE_LOG_FILE": " ",
    "PROGCACHE_READONLY": "0",
    "PROGCACHE_DISABLE": "0",
}


class Way(NamedTuple):
    """How to start the command."""

    words: Sequence[object]
    variables: Mapping[str, str] = {}


class Run(NamedTuple):
    seconds: float
    status: int
    output: Path  # the standard output; runs that printed the same share one file
    last_error: str  # the last line of the standard error


class Trial:
    def __init__(
        self,
        folder: str,
        environment: Mapping[str, str],
        plain: Way,
        *,
        directory: str | None = None,
        stdin: int = subprocess.DEVNULL,
        before_each: Callable[[str], None] | None = None,
    ) -> None:
        """`folder` is for scratch, and `directory` is where the command runs.

        `stdin` is a regular file, if it is given. `before_each` gets the name of each run.
        """
        self.runs: dict[str, list[Run]] = defaultdict(list)  # by name
        self._folder, self._directory, self._stdin = Path(folder), directory, stdin
        self._home, self._store = self._folder / "home", self._folder / "store"
        self._machine = ""  # the one whose home is in place
        self._before_each = before_each
        self._plain = plain._replace(variables={**plain.variables, "PROGCACHE_DISABLE": "1"})
        self._environment = {
            name: value
            for name, value in without_env(environment).items()
            if name not in _CACHE_VARIABLES and not name.startswith("_PROGCACHE_")
        }

    def first_runs(self, cached: Way) -> None:
        """Runs the command both ways with every cache empty, and lets the worker finish."""
        shutil.rmtree(self._store, ignore_errors=True)
        self.empty("plain")
        self.empty("cached")
        self.run(COLD, "plain", self._plain)
        self.run(FIRST, "cached", cached)
        self.ask("wait")

    def second_runs(self, cached: Way) -> None:
        self.run(WARM, "plain", self._plain)
        self.run(SECOND, "cached", cached)

    def on_a_new_machine(self, cached: Way) -> None:
        """Only the store stays. Without the cache, such a run is the same as a first one."""
        self.empty("cached")
        self.run(NEW_MACHINE, "cached", cached)

    def seconds(self, name: str) -> float:
        return median(run.seconds for run in self.runs[name])

    def agree(self, *names: str) -> bool:
        """Whether all these runs gave the same output and exit status."""
        return len({(run.status, run.output) for name in names for run in self.runs[name]}) == 1

    def ask(self, command: str) -> Any:
        """The JSON that one of our commands prints about the scratch store."""
        run = self._start("cached", Way(python_command("progcache.cli", command, "--json")))
        try:
            return json.loads(run.output.read_bytes())
        except ValueError:
            raise Error(f"`progcache {command}` failed: {run.last_error}") from None

    def run(self, name: str, machine: str, way: Way) -> Run:
        """Raises an Error if a plain run fails, as the times would then mean nothing."""
        if self._before_each:
            self._before_each(name)
        self.runs[name].append(run := self._start(machine, way))
        if run.status and way is self._plain:
            said = f": {run.last_error}" if run.last_error else ""
            raise Error(f"the command fails without the cache, with status {run.status}{said}")
        return run

    def empty(self, machine: str) -> None:
        """Gives the machine a new home, with a link to all in the user's except for caches."""
        self._move_in(machine)
        shutil.rmtree(self._home, ignore_errors=True)
        remove_if_possible(str(self._store / SCANS))  # a new machine must hash its driver
        (self._home / ".cache").mkdir(parents=True, exist_ok=True)  # or OpenCV would use /var/tmp
        users = Path(self._environment.get("HOME") or os.path.expanduser("~")).absolute()
        with suppress(OSError):  # the user may have no home, and Windows may refuse links
            for name in set(os.listdir(users)).difference(_CACHES_AT_HOME):
                (self._home / name).symlink_to(users / name)

    def _move_in(self, machine: str) -> None:
        if machine != self._machine:
            if self._home.exists():
                self._home.rename(self._folder / f"home of {self._machine}")
            if (waiting := self._folder / f"home of {machine}").exists():
                waiting.rename(self._home)
            self._machine = machine

    def _start(self, machine: str, way: Way) -> Run:
        self._move_in(machine)
        places = {"HOME": str(self._home), "XDG_CACHE_HOME": str(self._home / ".cache")}
        own = _ONLY_THE_SCRATCH_STORE | places | {"PROGCACHE_DIR": str(self._store)}
        if self._stdin != subprocess.DEVNULL:
            os.lseek(self._stdin, 0, os.SEEK_SET)
        # The output goes to files. A process that the command leaves would keep a pipe open.
        with TemporaryFile(dir=self._folder) as out, TemporaryFile(dir=self._folder) as err:
            start = time.perf_counter()
            status = subprocess.call(
                list(map(str, way.words)),
                env={**self._environment, **own, **way.variables},
                cwd=self._directory,
                stdin=self._stdin,
                stdout=out,
                stderr=err,
            )
            seconds = time.perf_counter() - start
            err.seek(max(err.seek(0, os.SEEK_END) - limits.MEASURED_LINE_BYTES, 0))
            last_error = readable(err.read()).strip().rpartition("\n")[2]
            return Run(seconds, status, self._kept(out), last_error)

    def _kept(self, output: IO[bytes]) -> Path:
        """Saves the output in a file that is named after its content."""
        digest = hashlib.sha256()
        output.seek(0)
        for piece in iter(partial(output.read, limits.MIB), b""):
            digest.update(piece)
        if not (path := self._folder / digest.hexdigest()).exists():
            output.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(output, file)
        return path

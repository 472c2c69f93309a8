"""What `progcache run` does once the program has started: --wait, --require-hits and --summary."""

from __future__ import annotations

import gc
import json
import os
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module

from progcache import limits
from progcache.cli import COMPILED, FILLING_THE_STORE, say
from progcache.cli.run.child import Child
from progcache.cli.run.target import Target
from progcache.system import report, scratch
from progcache.system.files import content_of
from progcache.values import reasons
from progcache.values.text import counted, duration

_SILENCE = "no build was seen: the program made none, or its OpenCL loader does not load progcache"
_LOST = "some builds could not be reported; the temporary folder may be full"


class _Builds:
    """What the program's processes have reported."""

    def __init__(self) -> None:
        self.keys: dict[str, set[str]] = defaultdict(set)  # by the store's folder
        self.compiled: list[str] = []
        self.bypassed: list[str] = []  # the compiled ones that will be compiled next time too
        self.warnings: list[str] = []
        self.failed = 0
        self.own_binaries: Counter[str] = Counter()  # by module
        self.hits, self.saved = 0, 0.0
        self.is_complete = True

    def add(self, line: bytes) -> None:
        with suppress(ValueError):  # a killed process may leave half a line
            build = json.loads(line)
            self.keys[build["directory"]].update(build["keys"])
            if build.get("warning"):
                self.warnings.append(build["warning"])
            elif build.get("reason") == reasons.OWN_BINARY.name:
                self.own_binaries[build["program"].partition("/")[0]] += 1
            elif build.get("reason") == reasons.BUILD_FAILED.name:
                self.failed += 1
            elif build["why"]:
                self.compiled.append(text := f"{build['program']}: {build['why']}")
                if not build["keys"]:
                    self.bypassed.append(text)
            elif build.get("saved") is not None:
                self.hits += 1
                self.saved += build["saved"]

    def doubt(self, target: Target, obstacle: str | None) -> str | None:
        """Returns why a compile may have gone unreported, or None if none can have."""
        if not self.is_complete:
            return _LOST
        obstacle = obstacle if sys.platform == "linux" else None  # only Linux has the layer
        if target.is_script:  # a script always has the hook, so silence can mean it built nothing
            return None if self.keys else obstacle
        return obstacle or (None if self.keys else _SILENCE)

    def summary(self) -> str:
        parts = [counted(self.hits, "hit"), counted(len(self.compiled), "compile")]
        if self.failed:
            parts.append(counted(self.failed, "failed build"))
        if self.own_binaries:
            parts.append(f"{self.own_binaries.total()} from the program's own binaries")
        parts.append(f"{duration(max(self.saved, 0))} saved")
        return ", ".join(parts) + ("" if self.is_complete else f"; {_LOST}")


def supervise(child: Child, target: Target, flags: Collection[str], obstacle: str | None) -> int:
    """Waits for the program and acts on the flags. `obstacle` is why the layer cannot work."""
    builds = _Builds()
    try:
        scratch.sweep()
        import_module("shutil")  # removing the report needs it, and now we have time
        gc.freeze()  # Python then exits without searching its modules for garbage
        status = child.relay.wait()
        for line in content_of(child.report).splitlines(keepends=True):
            report.pass_on(line)  # we may be under another `run` ourselves
            builds.add(line)
        if not report.is_complete(child.report):
            builds.is_complete = False
            report.mark_incomplete()
    finally:
        child.remove_report()
    for warning in dict.fromkeys(builds.warnings):
        say(warning)
    if builds.own_binaries:
        names, count = ", ".join(builds.own_binaries), builds.own_binaries.total()
        say(f"{names} loaded {counted(count, 'program')} from binaries of its own.")
        for advice in FILLING_THE_STORE:
            say(advice, "  ")
    if os.getpid() == 1:
        _wait_as_first_process(builds, "--wait" in flags, child.relay.was_told_to_end)
    elif status >= 0 and "--wait" in flags:
        _wait(builds, None)
    if status >= 0 and "--require-hits" in flags:
        if builds.compiled:
            say("--require-hits, but these were compiled:")
            for text in dict.fromkeys(builds.compiled):
                say(text, "  ")
            status = status or COMPILED
        elif doubt := builds.doubt(target, obstacle):
            say(f"--require-hits, but {doubt}")
            status = status or COMPILED
    if "--summary" in flags:
        for text in dict.fromkeys([] if "--require-hits" in flags else builds.bypassed):
            say(f"not cached: {text}")
        say(builds.summary())
    if status < 0:
        _die_of(-status)
        return 128 - status  # a container's first process cannot kill itself
    # Windows' crash codes use all 32 bits, and `sys.exit` takes them only as signed numbers.
    return status - (1 << 32) if status >> 31 == 1 else status


def _die_of(number: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the program's
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)


def _wait_as_first_process(builds: _Builds, is_patient: bool, was_told_to_end: bool) -> None:
    """Our exit kills the worker and the uploader. Another SIGTERM or Ctrl-C ends the wait."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seconds = None if is_patient else limits.CONTAINER_SECONDS
    with suppress(KeyboardInterrupt):
        _wait(builds, limits.STOPPED_CONTAINER_SECONDS if was_told_to_end else seconds)


def _wait(builds: _Builds, seconds: float | None) -> None:
    keys = {directory: each for directory, each in builds.keys.items() if each}
    if keys or not builds.is_complete:
        try:
            from progcache.cli.wait import after_run
        except ImportError as error:  # the program may have uninstalled us
            say(f"cannot wait for the entries: {error}")
        else:
            after_run(keys, not builds.is_complete, seconds)

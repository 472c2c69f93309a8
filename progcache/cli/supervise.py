"""`progcache run` with something to do afterwards: --wait, --require-hits and --summary."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress

from progcache.cli import COMPILED
from progcache.cli.stderr import say
from progcache.cli.target import Target
from progcache.core.faults import Faults
from progcache.model import report, settings
from progcache.store import Store, scratch

_FORWARDED = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
_SILENCE = "no build was seen: none succeeded, or the program's OpenCL loader has no layers"
_LOST = "some builds could not be reported, as when the temporary folder is full"


class _Builds:
    """What the program's processes have reported."""

    def __init__(self) -> None:
        self.keys: dict[str, set[str]] = defaultdict(set)  # by store
        self.compiled: list[str] = []
        self.bypassed: list[str] = []  # those of them that will be compiled next time too
        self.warnings: list[str] = []
        self.hits, self.saved = 0, 0.0
        self.is_complete = True

    def add(self, line: bytes) -> None:
        with suppress(ValueError):  # torn, by a process that was killed
            build = json.loads(line)
            self.keys[build["directory"]].update(build["keys"])
            if build.get("warning"):
                self.warnings.append(build["warning"])
            elif build["why"]:
                self.compiled.append(text := f"{build['program']}: {build['why']}")
                if not build["keys"]:
                    self.bypassed.append(text)
            elif build.get("saved") is not None:
                self.hits += 1
                self.saved += build["saved"]

    def doubt(self, target: Target, obstacle: str | None) -> str | None:
        """Why there may have been compiles that nobody reported."""
        if not self.is_complete:
            return _LOST
        obstacle = obstacle if sys.platform == "linux" else None  # where nobody counts on the layer
        if target.is_script:  # which is known to have had the hook, and may have built nothing
            return None if self.keys else obstacle
        return obstacle or (None if self.keys else _SILENCE)

    def summary(self) -> str:
        from progcache.cli import output  # slow to load

        hits, compiles = output.counted(self.hits, "hit"), len(self.compiled)
        saved = output.seconds(max(self.saved, 0))
        return f"{hits}, {output.counted(compiles, 'compile')}, {saved} saved" + (
            "" if self.is_complete else f"; {_LOST}"
        )


def supervise(
    target: Target, environment: dict[str, str], flags: Collection[str], obstacle: str | None
) -> int:
    builds = _Builds()
    with ExitStack() as stack:
        lines: Iterable[bytes] = ()
        path = os.path.join(os.devnull, "no-report")
        with suppress(OSError):  # the temporary folder may be full, and the program must still run
            path = os.path.join(stack.enter_context(scratch.temporary()), "report")
            lines = stack.enter_context(open(path, "x+b"))
        environment = environment | {settings.REPORT_VARIABLE: path}
        try:
            child = target.start(
                lambda file, words: subprocess.Popen(
                    words, executable=file, env=environment, close_fds=False
                )
            )
        except OSError as error:
            status, cause = target.failure(error)
            say(cause)
            return status
        status = _wait(child)
        for line in lines:
            report.pass_on(line)  # we may ourselves be under `run`
            builds.add(line)
        if not report.is_complete(path):
            builds.is_complete = False
            report.mark_incomplete()
            with suppress(OSError):
                os.chmod(path, 0o600)  # Windows removes no read-only file
    for warning in dict.fromkeys(builds.warnings):
        say(warning.removeprefix("progcache: "))
    if status >= 0 and "--wait" in flags:
        _flush(builds)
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
        with Faults().guard():  # the program may have uninstalled us
            say(builds.summary())
    if status < 0:  # die as the program did
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # Windows' codes for a crash have 32 bits, which `sys.exit` takes only with a sign.
    return status - (1 << 32) if status >> 31 == 1 else status


def _wait(child: subprocess.Popen[bytes]) -> int:
    def forward(number: int, _: object) -> None:
        from_keyboard = signal.Signals(number).name in ("SIGINT", "SIGQUIT") and _in_foreground()
        if not from_keyboard:  # which the child has had from the terminal already
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        return child.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _flush(builds: _Builds) -> None:
    chosen = settings.load(for_builds=True)
    faults = Faults(chosen.strict)
    keys: dict[str | None, set[str]] = {d: each for d, each in builds.keys.items() if each}
    for directory in keys if builds.is_complete else {*keys, chosen.directory}:
        with faults.guard():  # for one, the program may have uninstalled us
            from progcache.worker.launch import Launcher

            located = directory in keys
            store = Store(chosen._replace(directory=directory), patient=True, located=located)
            awaited = keys.get(directory, set())
            if not builds.is_complete:  # any entry may be this program's
                awaited = {listed.key for listed in store.catalog.listing()}
            Launcher(store, chosen.remote).flush(awaited, None)
